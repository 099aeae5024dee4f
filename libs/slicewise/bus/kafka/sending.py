"""Sends messages in batches: aiokafka's own way costs a future, a hash and a metadata look-up for each."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner
from aiokafka.producer.message_accumulator import BatchBuilder

from slicewise.bus.protocol import Message

_FEW = 8
_partitioner = DefaultPartitioner()

Destination = tuple[str, int]


@lru_cache(maxsize=2**15)
def partition_of(key: str, partitions: int) -> int:
    """As Kafka's own clients choose. Keys repeat, and the hash is slow in Python."""
    number: int = _partitioner(key.encode(), range(partitions), ())
    return number


async def send_all(client: AIOKafkaProducer, prefix: str, messages: Sequence[Message]) -> None:
    """Awaits every record: a transaction would commit even if the broker refused one."""
    queues = await _by_destination(client, prefix, messages)
    if len(messages) <= _FEW:
        # Sent singly, they can share a request with other tasks' messages. A batch would queue behind those.
        sent = [
            await client.send(topic, message.value, message.key.encode() if message.key else None, partition)
            for (topic, partition), queue in queues.items()
            for message in queue
        ]
    else:
        # A partition takes one batch at a time, so all get their first before any gets its second.
        rounds = zip_longest(*(_batches(client, queue) for queue in queues.values()))
        sent = [
            await client.send_batch(batch, topic, partition=partition)
            for batches in rounds
            for (topic, partition), batch in zip(queues, batches, strict=True)
            if batch is not None
        ]
    await asyncio.gather(*sent)


async def _by_destination(
    client: AIOKafkaProducer, prefix: str, messages: Sequence[Message]
) -> dict[Destination, list[Message]]:
    by_topic: defaultdict[str, list[Message]] = defaultdict(list)
    for message in messages:
        by_topic[message.topic].append(message)
    queues: defaultdict[Destination, list[Message]] = defaultdict(list)
    for name, of_topic in by_topic.items():
        topic = prefix + name
        count = len(await client.partitions_for(topic))
        if count == 1:
            queues[topic, 0] = of_topic
            continue
        for_keyless = random.randrange(count)
        for message in of_topic:
            queues[topic, partition_of(message.key, count) if message.key else for_keyless].append(message)
    return queues


def _batches(client: AIOKafkaProducer, messages: list[Message]) -> Iterator[BatchBuilder]:
    batch = client.create_batch()
    for message in messages:
        key = message.key.encode() if message.key else None
        # An empty batch takes a record of any size, and leaves it to the broker to refuse.
        while batch.append(timestamp=None, key=key, value=message.value) is None:
            yield batch
            batch = client.create_batch()
    yield batch
