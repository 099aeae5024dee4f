"""One record through the core, for either shell."""

from slicewise.bus.protocol import Bus, Record, publish
from slicewise.bus.runner import set_aside
from slicewise.errors import BadInput, Unavailable
from slicewise.events.codec import Decoder
from slicewise.events.telemetry import Telemetry
from slicewise_predictor.core import PredictorCore

_decode = Decoder[Telemetry](Telemetry)


async def feed(core: PredictorCore, bus: Bus, record: Record) -> None:
    try:
        forecasts = core.handle(_decode(record.value), record.time_s)
        # A send to a missing topic would be tried again for ever.
        if forecasts and forecasts[0].route()[0] not in await bus.topics():
            raise BadInput(f"there is no pool {forecasts[0].pool!r} to tell")
    except Unavailable:
        raise
    except Exception as error:
        await publish(bus, [set_aside(record, error)])
    else:
        await publish(bus, forecasts)
