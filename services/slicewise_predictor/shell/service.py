"""Feeds `telemetry` to the predictor's core: through Faust on Kafka, and directly on the embedded bus."""

from collections import UserDict
from functools import partial
from typing import Any

import orjson

from slicewise.bus import is_kafka, topics
from slicewise.bus.protocol import Bus, Message, latest
from slicewise.service import vitals
from slicewise.service.runner import announce, stand_by
from slicewise_predictor.core import PredictorCore
from slicewise_predictor.shell.feed import Feeder

_GROUP = "predictor"
"""On Kafka, Faust names its group after the app."""


async def run(bus: Bus) -> None:
    await bus.create(topics.SHARED)
    vitals.own().lag = partial(bus.lag, topics.TELEMETRY.name, group=_GROUP)
    if is_kafka(bus.address):
        from slicewise_predictor.shell import faust_app

        await faust_app.run(bus)
    else:
        await _run_embedded(bus)


async def _run_embedded(bus: Bus) -> None:
    stand_by()
    async with bus.group(_GROUP, topics.TELEMETRY.name) as telemetry:
        windows = _Table()
        async with bus.reader(topics.FORECAST_WINDOWS.name) as reader:
            windows.data = {job: orjson.loads(value) for job, value in (await latest(reader)).items()}
        core, feeder = PredictorCore(windows), Feeder(bus)
        announce("ready")
        while True:
            if records := await telemetry.read(1):
                await feeder.feed(core, records)
                if changes := windows.take_changes():
                    await bus.send(changes)
                await telemetry.commit()


class _Table(UserDict[str, Any]):
    """What a Faust table is on Kafka: a dictionary whose changes go to a compacted topic."""

    def __init__(self) -> None:
        super().__init__()
        self._changes: list[Message] = []

    def __setitem__(self, job: str, window: Any) -> None:
        super().__setitem__(job, window)
        self._changes.append(Message(topics.FORECAST_WINDOWS.name, job, orjson.dumps(window)))

    def __delitem__(self, job: str) -> None:
        super().__delitem__(job)
        self._changes.append(Message(topics.FORECAST_WINDOWS.name, job, None))

    def take_changes(self) -> list[Message]:
        changes, self._changes = self._changes, []
        return changes
