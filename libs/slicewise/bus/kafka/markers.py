"""Notices a committed transaction whose markers never reached some of its partitions.

A broker that is killed between a commit and its markers can skip them (KAFKA-20734). Readers of those
partitions then wait, until the writer's next marker there ends the transaction: as committed, or as aborted.
"""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

from aiokafka import AIOKafkaConsumer, TopicPartition

from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.clients import consumer, guarded
from slicewise.errors import Unavailable

_CHECK_EVERY_S = 1


class MarkerWatch:
    """Compares what the partitions hold with what `read_committed` readers may see of it."""

    def __init__(
        self,
        address: KafkaAddress,
        committed: AIOKafkaConsumer,
        uncommitted: AIOKafkaConsumer,
        partitions: Sequence[TopicPartition],
    ) -> None:
        self._address = address
        self._committed = committed
        self._uncommitted = uncommitted
        self._partitions = partitions
        self.changelog = partitions[0]
        self.hanging: set[TopicPartition] = set()
        """These need a marker. Another pool's open transaction looks the same, and a marker does no harm."""
        self.confirmed_offset = 0

    async def open_now(self) -> set[TopicPartition]:
        return await self._not_yet_visible(await self._ends(self._uncommitted))

    async def run(self) -> None:
        while True:
            # An outage is for the next commit to report.
            with suppress(Unavailable):
                await self._confirm()
            await asyncio.sleep(_CHECK_EVERY_S / 2)

    async def _confirm(self) -> None:
        # In this order, so that `written` has every record of the transactions before `offset`.
        offset = (await self._ends(self._committed))[self.changelog]
        written = await self._ends(self._uncommitted)
        await asyncio.sleep(_CHECK_EVERY_S / 2)
        while hanging := await self._not_yet_visible(written):
            self.hanging |= hanging
            await asyncio.sleep(_CHECK_EVERY_S)
        self.confirmed_offset = offset

    async def _not_yet_visible(self, written: Mapping[TopicPartition, int]) -> set[TopicPartition]:
        visible = await self._ends(self._committed)
        return {partition for partition, end in written.items() if visible[partition] < end}

    async def _ends(self, client: AIOKafkaConsumer) -> dict[TopicPartition, int]:
        async with guarded(self._address):
            ends: dict[TopicPartition, int] = await client.end_offsets(self._partitions)
        return ends


@asynccontextmanager
async def marker_watch(
    address: KafkaAddress, partitions: Sequence[TopicPartition]
) -> AsyncIterator[MarkerWatch]:
    """The first partition is the changelog."""
    async with (
        consumer(address) as committed,
        consumer(address, isolation_level="read_uncommitted") as uncommitted,
    ):
        yield MarkerWatch(address, committed, uncommitted, partitions)
