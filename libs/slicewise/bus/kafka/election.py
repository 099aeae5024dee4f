"""Elects the one owner of a topic, through a consumer group."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from aiokafka.coordinator.protocol import ConsumerProtocolMemberAssignment, ConsumerProtocolMemberMetadata

from slicewise.bus.kafka import internals
from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.clients import consumer, fetch


class Election(ConsumerRebalanceListener, RoundRobinPartitionAssignor):  # type: ignore[misc]
    """The owner stays the owner when others join."""

    client: AIOKafkaConsumer

    def __init__(self) -> None:
        self.won = asyncio.Event()
        self.lost = False
        self._owned_in_generation = 0

    def metadata(self, topics: Iterable[str]) -> ConsumerProtocolMemberMetadata:
        return ConsumerProtocolMemberMetadata(
            self.version, list(topics), self._owned_in_generation.to_bytes(8)
        )

    def assign(self, cluster: Any, members: Mapping[str, Any]) -> dict[str, ConsumerProtocolMemberAssignment]:
        """An owner that was frozen still claims the topic, but from an earlier generation."""
        owner = max(members, key=lambda member: (members[member].user_data or b"", member))
        whole = [(topic, [0]) for topic in members[owner].subscription]
        return {
            member: ConsumerProtocolMemberAssignment(self.version, whole if member == owner else [], b"")
            for member in members
        }

    def on_partitions_revoked(self, revoked: set[TopicPartition]) -> None:
        """Every rebalance revokes first. Only the assignment that follows says who owns the topic."""

    def on_partitions_assigned(self, assigned: set[TopicPartition]) -> None:
        self.client.pause(*assigned)
        self.lost |= self.won.is_set() and not assigned
        self._owned_in_generation = max(0, internals.generation(self.client)) if assigned else 0
        if assigned:
            self.won.set()


@asynccontextmanager
async def elected(address: KafkaAddress, topic: str) -> AsyncIterator[Election]:
    election = Election()
    async with consumer(address, group_id=topic, partition_assignment_strategy=[election]) as client:
        election.client = client
        client.subscribe([topic], listener=election)
        member = asyncio.create_task(_stay_in_group(address, election))
        winning = asyncio.create_task(election.won.wait())
        try:
            await asyncio.wait([member, winning], return_when=asyncio.FIRST_COMPLETED)
            if member.done():
                member.result()
            yield election
        finally:
            member.cancel()
            winning.cancel()
            await asyncio.gather(member, return_exceptions=True)


async def _stay_in_group(address: KafkaAddress, election: Election) -> None:
    """A member that never polls is thrown out."""
    try:
        while True:
            await fetch(address, election.client, 1)
    finally:
        election.lost = True
