"""The bus on Apache Kafka."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import CommitFailedError, IllegalStateError

from slicewise.bus.kafka import internals
from slicewise.bus.kafka import topics as kafka_topics
from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.clients import TIMEOUT_S, consumer, fetch, guarded, producer
from slicewise.bus.kafka.diagnosis import check_still_valid
from slicewise.bus.kafka.election import Election, elected
from slicewise.bus.kafka.markers import MarkerWatch, marker_watch
from slicewise.bus.kafka.security import Denied, Security
from slicewise.bus.kafka.sending import partition_of, send_all
from slicewise.bus.protocol import END, Fenced, Message, Record
from slicewise.bus.topics import REQUESTS, Topic, family
from slicewise.errors import Unavailable

_NEW_TOPIC_DELAY_MS = 5000
_CHECK_LOGIN_EVERY_S = 5


class KafkaBus:
    trim_every_s = 600.0

    def __init__(self, address: str) -> None:
        self._address = KafkaAddress.parse(address)
        self.address = str(self._address)
        self._partitions: dict[str, int] = {}
        self._producer: AIOKafkaProducer | None = None
        self._producer_lock = asyncio.Lock()
        self._producer_stack = AsyncExitStack()

    async def close(self) -> None:
        self._producer = None
        await self._producer_stack.aclose()

    async def create(self, topics: Iterable[Topic]) -> None:
        self._partitions |= await kafka_topics.create_topics(self._address, list(topics))

    async def topics(self) -> set[str]:
        self._partitions = await kafka_topics.list_topics(self._address)
        if REQUESTS.name not in self._partitions:
            await kafka_topics.check_visible(self._address, REQUESTS.name, self._partitions)
        return set(self._partitions)

    async def trim(self, topic: Topic, partition: int, before_offset: int) -> None:
        await kafka_topics.trim(self._address, topic, partition, before_offset)

    async def erase(self, topic: Topic, partition: int, before_offset: int, in_clear: bool = False) -> None:
        if in_clear:
            await self.trim(replace(topic, max_age_s=0), partition, before_offset)

    async def is_trimmed(self, topic: str) -> bool:
        partitions = await self._partitions_of(topic)
        async with consumer(self._address) as client, guarded(self._address):
            return any((await client.beginning_offsets(partitions)).values())

    async def lag(self, topic: str, *, group: str | None = None, offset: int = 0) -> int:
        self._partitions = await kafka_topics.list_topics(self._address)
        names = family(topic, self._partitions)
        partitions = [each for name in names for each in await self._partitions_of(name)]
        # It subscribes to nothing, so it never joins the group.
        group_id = group and self._address.prefix + group
        async with consumer(self._address, group_id=group_id) as client, guarded(self._address):
            firsts, ends = await client.beginning_offsets(partitions), await client.end_offsets(partitions)
            # Most of the tenants' own topics are empty, and each question takes a round trip.
            held = [each for each in partitions if ends[each] > firsts[each]]
            read = {each: (await client.committed(each) or 0) if group else offset for each in held}
        return sum(max(0, ends[each] - max(read[each], firsts[each])) for each in held)

    async def send(self, messages: Sequence[Message]) -> None:
        for topic in {message.topic for message in messages}:
            await self._require(topic)
        async with self._producer_lock:
            client = self._producer or await self._producer_stack.enter_async_context(producer(self._address))
            self._producer = client
        try:
            async with guarded(self._address, verb="write"):
                await send_all(client, self._address.prefix, messages)
        except (Unavailable, Denied):
            # A producer that failed may be stuck for good; the next send makes a new one.
            if client is self._producer:
                await self.close()
            raise

    @asynccontextmanager
    async def reader(
        self, topic: str, *, offset: int = 0, key: str | None = None, since_s: float = 0
    ) -> AsyncIterator["_Reader"]:
        partitions = await self._partitions_of(topic)
        if key is not None:
            partitions = [partitions[partition_of(key, len(partitions))]]
        async with consumer(self._address) as client:
            async with guarded(self._address):
                client.assign(partitions)
                starts = await (client.end_offsets if offset == END else client.beginning_offsets)(partitions)
                if since_s and offset != END:
                    starts = await _offsets_since(client, partitions, since_s)
                for partition, start in starts.items():
                    client.seek(partition, max(start, offset))
            yield _Reader(self._address, client, key)

    @asynccontextmanager
    async def group(self, name: str, topic: str) -> AsyncIterator["_GroupReader"]:
        await self._require(topic)
        prefix = self._address.prefix
        async with consumer(
            self._address, group_id=prefix + name, metadata_max_age_ms=_NEW_TOPIC_DELAY_MS
        ) as client:
            client.subscribe(pattern=rf"^{re.escape(prefix + topic)}(\..+)?$")
            yield _GroupReader(self._address, client, None)

    @asynccontextmanager
    async def lease(self, topic: str, writes: Sequence[str] = ()) -> AsyncIterator["_Lease"]:
        """A consumer group elects the owner; the transactional id fences the owner before."""
        await self._require(topic)
        name = self._address.prefix + topic
        partitions = [each for written in writes or [topic] for each in await self._partitions_of(written)]
        async with (
            marker_watch(self._address, partitions) as watch,
            elected(self._address, name) as election,
            producer(self._address, transactional_id=name) as writer,
        ):
            lease = _Lease(self._address, writer, election, watch)
            await lease.finish_earlier_commits()
            watching = asyncio.create_task(watch.run())
            try:
                yield lease
            finally:
                watching.cancel()
                await asyncio.gather(watching, return_exceptions=True)

    async def _partitions_of(self, topic: str) -> list[TopicPartition]:
        await self._require(topic)
        name = self._address.prefix + topic
        return [TopicPartition(name, number) for number in range(self._partitions[topic])]

    async def _require(self, topic: str) -> None:
        if topic not in self._partitions:
            self._partitions = await kafka_topics.list_topics(self._address)
        if topic not in self._partitions:
            await kafka_topics.check_visible(self._address, topic, self._partitions)
            raise Unavailable(
                f"Kafka at {self._address.servers} has no topic {self._address.prefix}{topic}; "
                "start the services with `slicewise serve`, or check --bus"
            )


async def _offsets_since(
    client: AIOKafkaConsumer, partitions: list[TopicPartition], since_s: float
) -> dict[TopicPartition, int]:
    # The ends come first, or a record appended between the two questions would be skipped.
    ends = await client.end_offsets(partitions)
    firsts = await client.offsets_for_times(dict.fromkeys(partitions, max(0, int(since_s * 1000))))
    return {
        partition: first.offset if (first := firsts[partition]) else end for partition, end in ends.items()
    }


class _Reader:
    def __init__(self, address: KafkaAddress, client: AIOKafkaConsumer, key: str | None) -> None:
        self._address = address
        self._client = client
        self._key = None if key is None else key.encode(errors="replace")
        self._security = Security.from_environment()
        self._connected_s = self._checked_s = time.monotonic()

    async def read(self, timeout_s: float) -> list[Record]:
        batches = await fetch(self._address, self._client, timeout_s)
        if batches or internals.is_connected(self._client):
            self._connected_s = self._checked_s = time.monotonic()
        elif time.monotonic() - self._checked_s > _CHECK_LOGIN_EVERY_S:
            self._checked_s = time.monotonic()
            await check_still_valid(self._address, self._security)
        records: list[Record] = []
        for (name, partition), batch in batches.items():
            topic = name.removeprefix(self._address.prefix)
            # A partition holds many keys, so the others are dropped before any work is done on them.
            wanted = batch if self._key is None else [found for found in batch if found.key == self._key]
            records += [
                Record(
                    topic,
                    partition,
                    found.offset,
                    found.timestamp / 1000,
                    found.key and found.key.decode(errors="replace"),
                    found.value,
                )
                for found in wanted
            ]
        return records

    async def backlog(self) -> AsyncIterator[list[Record]]:
        async with guarded(self._address):
            ends = await self._client.end_offsets(list(self._client.assignment()))
        # Transaction markers take offsets too, so only the position tells when the end is reached.
        while (positions := await self._positions()) and any(positions[p] < ends[p] for p in ends):
            async with guarded(self._address):
                while not (records := await self.read(0.02)) and await self._positions() == positions:
                    pass
            if records:
                yield records

    async def _positions(self) -> dict[TopicPartition, int]:
        return {partition: await self._client.position(partition) for partition in self._client.assignment()}


class _GroupReader(_Reader):
    async def read(self, timeout_s: float) -> list[Record]:
        """A service that only reads would never learn of an outage, nor tell of it."""
        records = await super().read(timeout_s)
        if time.monotonic() - self._connected_s > TIMEOUT_S:
            raise Unavailable(f"Kafka at {self._address.servers} is gone; check the broker")
        return records

    async def commit(self) -> None:
        async with guarded(self._address):
            # After a rebalance the new owner reads these records again, which is allowed.
            with suppress(CommitFailedError, IllegalStateError):
                await self._client.commit()

    async def committed(self) -> dict[tuple[str, int], int]:
        async with guarded(self._address):
            return {
                (each.topic.removeprefix(self._address.prefix), each.partition): offset
                for each in self._client.assignment()
                if (offset := await self._client.committed(each))
            }


class _Lease:
    def __init__(
        self, address: KafkaAddress, writer: AIOKafkaProducer, election: Election, watch: MarkerWatch
    ) -> None:
        self._address = address
        self._writer = writer
        self._election = election
        self._watch = watch

    @property
    def confirmed_offset(self) -> int:
        return self._watch.confirmed_offset

    async def finish_earlier_commits(self) -> None:
        """A changelog that hangs would be read without its end. The other topics need not be waited for."""
        watch, deadline_s = self._watch, time.monotonic() + TIMEOUT_S
        while hanging := await watch.open_now():
            watch.hanging |= hanging
            await self.commit([])
            if watch.changelog not in hanging:
                return
            if time.monotonic() > deadline_s:
                raise Unavailable(
                    f"a transaction hangs in {watch.changelog.topic}; "
                    "find and abort it with kafka-transactions.sh"
                )
            await asyncio.sleep(0.05)

    async def commit(self, messages: Sequence[Message]) -> None:
        if self._election.lost:
            raise Fenced("another instance has taken over")
        hanging, self._watch.hanging = self._watch.hanging, set()
        if messages or hanging:
            # A failure leaves the transaction open. The next owner's start aborts it.
            async with guarded(self._address, verb="write"):
                await self._writer.begin_transaction()
                for partition in hanging:
                    internals.add_to_transaction(self._writer, partition)
                await send_all(self._writer, self._address.prefix, messages)
                await self._writer.commit_transaction()
