"""All that we use of Faust beyond its public API: it hands over a partition's records a fetch at a time.

Faust spends several tasks and turns of the event loop on each message, far more than a forecast costs. Its
public `Stream.take` gathers messages only after that. So this overrides three private methods of its
consumer, and pyproject.toml bounds its version. Check this file before raising that.
"""

from dataclasses import replace
from typing import Any

import faust
from faust.transport.drivers.aiokafka import Consumer


class Batch(bytes):
    """The value of the one message that stands for `records`."""

    records: list[Any]


def consume_in_batches(app: faust.App, topic: str) -> None:
    class BatchingConsumer(Consumer):
        async def _getmany(self, active_partitions: Any, timeout: float) -> Any:
            fetched = await super()._getmany(active_partitions, timeout)
            return {
                tp: _as_one(records) if tp.topic == topic and records else records
                for tp, records in fetched.items()
            }

        async def _add_gap(self, tp: Any, offset_from: int, offset_to: int) -> None:
            if tp.topic != topic:
                await super()._add_gap(tp, offset_from, offset_to)

        def _new_offset(self, tp: Any) -> int | None:
            """Faust would wait for the offsets inside a batch. Batches end in order, so none is open."""
            if tp.topic != topic or not self._acked[tp]:
                return super()._new_offset(tp)
            offset: int = max(self._acked[tp]) + 1
            self._acked[tp].clear()
            self._acked_index[tp].clear()
            return offset

    app.transport.Consumer = BatchingConsumer  # type: ignore[misc]


def _as_one(records: list[Any]) -> list[Any]:
    batch = Batch()
    batch.records = records
    return [replace(records[-1], key=None, value=batch)]
