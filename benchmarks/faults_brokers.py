"""What the brokers say of groups and replicas, for the trials of faults."""

import asyncio

from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from slicewise.bus import topics
from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.clients import admin_client, consumer

_PAUSE_S = 0.3
"""Callers ask in a loop, which must not load the brokers."""


async def members(address: KafkaAddress, group: str) -> int | None:
    """None while the group is changing."""
    await asyncio.sleep(_PAUSE_S)
    async with admin_client(address) as admin:
        [response] = await admin.describe_consumer_groups([address.prefix + group])
    [(_, _, state, _, _, found, *_)] = response.groups
    return len(found) if state == "Stable" else None


async def unread_telemetry(address: KafkaAddress) -> int:
    await asyncio.sleep(_PAUSE_S)
    name = address.prefix + topics.TELEMETRY.name
    async with admin_client(address) as admin, consumer(address) as client:
        read = await admin.list_consumer_group_offsets(f"{address.prefix}predictor")
        ends = await client.end_offsets([TopicPartition(name, n) for n in range(topics.TELEMETRY.partitions)])
    return sum(end - (read[partition].offset if partition in read else 0) for partition, end in ends.items())


async def leader(address: KafkaAddress, topic: str) -> int:
    async with admin_client(address) as admin:
        [described] = await admin.describe_topics([address.prefix + topic])
    return int(described["partitions"][0]["leader"])


async def replication(address: KafkaAddress) -> set[tuple[int, int, int]]:
    """Replicas, those in sync and `min.insync.replicas`, over all partitions."""
    async with admin_client(address) as admin:
        ours = [found for found in await admin.describe_topics() if found["topic"].startswith(address.prefix)]
        [response] = await admin.describe_configs(
            [
                ConfigResource(ConfigResourceType.TOPIC, t["topic"], {"min.insync.replicas": None})
                for t in ours
            ]
        )
    least = {resource[3]: int(resource[4][0][1]) for resource in response.resources}
    return {(len(p["replicas"]), len(p["isr"]), least[t["topic"]]) for t in ours for p in t["partitions"]}
