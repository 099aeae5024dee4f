"""How many records wait for a reader, on either bus. Each question uses a connection of its own."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from slicewise.bus import is_kafka
from slicewise.bus.protocol import Bus


async def of_group(bus: Bus, group: str, topic: str) -> int:
    """What the whole group has yet to commit, of `topic` and every `topic.*`."""
    return await (_on_kafka if is_kafka(bus.address) else _embedded)(bus.address, topic, group, 0)


async def from_offset(bus: Bus, topic: str, offset: int) -> int:
    """For a topic of one partition."""
    return await (_on_kafka if is_kafka(bus.address) else _embedded)(bus.address, topic, None, offset)


async def _embedded(address: str, topic: str, group: str | None, offset: int) -> int:
    from slicewise.bus.embedded.bus import FILE_NAME
    from slicewise.bus.embedded.database import Database

    with closing(Database(Path(address, FILE_NAME))) as database:
        start = database.group_offset(group) if group else offset
        return database.count_from(_family(topic, database.topics()), start)


async def _on_kafka(address: str, topic: str, group: str | None, offset: int) -> int:
    from aiokafka import TopicPartition

    from slicewise.bus.kafka.address import KafkaAddress
    from slicewise.bus.kafka.clients import consumer, guarded
    from slicewise.bus.kafka.topics import list_topics

    kafka = KafkaAddress.parse(address)
    counts = await list_topics(kafka)
    partitions = [
        TopicPartition(kafka.prefix + name, number)
        for name in _family(topic, counts)
        for number in range(counts[name])
    ]
    # It subscribes to nothing, so it never joins the group.
    async with consumer(kafka, group_id=group and kafka.prefix + group) as client, guarded(kafka):
        firsts, ends = await client.beginning_offsets(partitions), await client.end_offsets(partitions)
        # Most of the tenants' own topics are empty, and each question takes a round trip.
        held = [each for each in partitions if ends[each] > firsts[each]]
        read = {each: (await client.committed(each) or 0) if group else offset for each in held}
    return sum(max(0, ends[each] - max(read[each], firsts[each])) for each in held)


def _family(topic: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if name == topic or name.startswith(f"{topic}.")]
