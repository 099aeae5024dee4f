"""What only a Kafka broker has: settings of topics, replicas and ACLs."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from aiokafka import TopicPartition

from slicewise.bus.kafka import topics as kafka_topics
from slicewise.bus.kafka.acls import require_rights
from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.clients import admin_client, consumer, guarded
from slicewise.bus.kafka.security import Denied
from slicewise.bus.protocol import Bus
from slicewise.bus.topics import Topic
from slicewise.errors import BadInput, SlicewiseError
from slicewise_cli.operators.doctor.findings import Finding, from_error, listed

MAX_SKEW_S = 5


async def visible(bus: Bus, wanted: Sequence[Topic], present: set[str]) -> list[Topic]:
    """Leaves out those that ACLs hide from this login, which must not pass for missing."""
    address, found = KafkaAddress.parse(bus.address), []
    for topic in wanted:
        try:
            if topic.name not in present:
                await kafka_topics.check_visible(address, topic.name)
        except Denied:
            if not present:
                raise
        else:
            found.append(topic)
    return found


async def check(bus: Bus, existing: Sequence[Topic], *, is_node: bool) -> list[Finding]:
    if not existing:
        return []
    address = KafkaAddress.parse(bus.address)
    async with admin_client(address) as admin:
        described = await admin.describe_topics()
    names = {address.prefix + topic.name for topic in existing}
    partitions = [(t["topic"], each) for t in described if t["topic"] in names for each in t["partitions"]]
    found = [await _settings(bus, existing), replication(partitions)]
    return [*found, await _rights(address)] if is_node else found


async def _settings(bus: Bus, existing: Sequence[Topic]) -> Finding:
    try:
        # They all exist, so this only checks them, just as a service does at its start.
        await bus.create(existing)
    except BadInput as error:
        return from_error("topics", error)
    return Finding("topics", "ok", "their partitions and compaction are right")


def replication(partitions: Sequence[tuple[str, dict[str, Any]]]) -> Finding:
    restart = "start the brokers that are down, and read their logs"
    if dead := sorted({topic for topic, each in partitions if each["leader"] < 0}):
        return Finding("replication", "failure", f"partitions have no leader in {listed(dead)}", restart)
    if behind := sorted({topic for topic, each in partitions if len(each["isr"]) < len(each["replicas"])}):
        return Finding("replication", "warning", f"replicas are out of step in {listed(behind)}", restart)
    if (fewest := min(len(each["replicas"]) for _, each in partitions)) < 3:
        fix = "for production, run three brokers, and add replicas with `kafka-reassign-partitions.sh`"
        return Finding("replication", "warning", f"replicas: {fewest}; losing a broker can lose jobs", fix)
    return Finding("replication", "ok", f"replicas: {fewest}, all in step")


async def clock(bus: Bus, inbox: Topic, timeout_s: float) -> Finding | None:
    """None if nothing is appended, for which the check of its placement gives the cause."""
    try:
        async with asyncio.timeout(timeout_s):
            skew = await _skew(KafkaAddress.parse(bus.address), inbox)
    except (TimeoutError, SlicewiseError):
        return None
    if not skew:
        return Finding("clock", "ok", "it agrees with the broker's")
    fix = "keep both in time with NTP (`timedatectl set-ntp true`), or jobs' times and accounts will be wrong"
    return Finding("clock", "warning", f"it is over {MAX_SKEW_S} s {skew} the broker's", fix)


async def _skew(address: KafkaAddress, inbox: Topic) -> str:
    """By the time that the broker stamps on the next record. Offsets tell it without the right to read."""
    where = TopicPartition(address.prefix + inbox.name, 0)
    async with consumer(address) as client, guarded(address):

        async def has_record_after(time_s: float) -> bool:
            return bool((await client.offsets_for_times({where: int(time_s * 1000)}))[where])

        before_s, end = time.time(), await client.end_offsets([where])
        while await client.end_offsets([where]) == end:
            await asyncio.sleep(0.1)
        if not await has_record_after(before_s - MAX_SKEW_S):
            return "ahead of"
        return "behind" if await has_record_after(time.time() + MAX_SKEW_S) else ""


async def _rights(address: KafkaAddress) -> Finding:
    try:
        await require_rights(address, "agent")
    except Denied as error:
        return from_error("acls", error)
    return Finding("acls", "ok", "this login may do what an agent does")
