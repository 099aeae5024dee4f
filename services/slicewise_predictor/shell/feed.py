"""Records through the core and its answers onto the bus, for either shell."""

from collections.abc import Iterable

from slicewise.bus.protocol import Bus, Record, publish
from slicewise.errors import BadInput
from slicewise.events.base import Event
from slicewise.events.codec import Decoder
from slicewise.events.telemetry import Sample, Telemetry
from slicewise.service.runner import set_aside
from slicewise_predictor.core import PredictorCore

_decode = Decoder[Telemetry](Telemetry)


class Feeder:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._topics: set[str] = set()

    async def feed(self, core: PredictorCore, records: Iterable[Record]) -> None:
        outputs: list[Event] = []
        for record in records:
            try:
                event = _decode(record.value)
                answers = core.handle(event, record.time_s)
            except Exception as error:
                outputs.append(set_aside(record, error))
                continue
            if isinstance(event, Sample) and (outlook := core.outlook(event)):
                outputs.append(outlook)
            # A send to a missing topic would be tried again for ever.
            if answers and not await self._exists(answers[0].route()[0]):
                outputs.append(set_aside(record, BadInput(f"there is no pool {answers[0].pool!r} to tell")))
            else:
                outputs += answers
        await publish(self._bus, outputs)

    async def _exists(self, topic: str) -> bool:
        if topic not in self._topics:
            self._topics = await self._bus.topics()
        return topic in self._topics
