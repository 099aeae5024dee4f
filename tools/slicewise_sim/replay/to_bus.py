"""Feeds telemetry to the predictors of a live bus, and collects what they forecast.

It cannot command a node: it writes only `telemetry`, in the name of a pool that no agent or placement
may serve, so forecasts go to an inbox that nothing acts on.
"""

import asyncio
import secrets
import time
from collections.abc import Sequence
from dataclasses import replace

from slicewise.bus import topics
from slicewise.bus.protocol import BATCH_RECORDS, END, Bus, publish
from slicewise.events.base import REPLAY_POOL
from slicewise.events.codec import Decoder
from slicewise.events.inbox import Forecast, Inbox
from slicewise.events.telemetry import SamplesEnded, Telemetry
from slicewise_sim.replay.to_cores import forecasts_of

_PATIENCE_S = 30
_decode = Decoder[Inbox](Inbox)


async def replay_to_bus(
    bus: Bus, telemetry: Sequence[tuple[float, Telemetry]], speed: float
) -> tuple[list[Forecast], int]:
    """The forecasts that came back, and how many this release's predictor gives."""
    tenant = secrets.token_hex(4)
    events = sorted(
        ((time_s, _disowned(event, tenant)) for time_s, event in telemetry), key=lambda pair: pair[0]
    )
    expected = len(forecasts_of(events))
    await bus.create([topics.REPLAY_INBOX])
    async with bus.reader(topics.REPLAY_INBOX.name, offset=END) as inbox:
        await _send(bus, events, speed)
        attempts = {event.attempt.job: event.attempt for _, event in events}
        await publish(bus, [SamplesEnded(pool=REPLAY_POOL, attempt=attempt) for attempt in attempts.values()])
        found: list[Forecast] = []
        while len(found) < expected and (records := await inbox.read(_PATIENCE_S)):
            answers = (_decode(record.value) for record in records)
            found += [
                answer
                for answer in answers
                if isinstance(answer, Forecast) and answer.attempt.job in attempts
            ]
    return found, expected


def _disowned(event: Telemetry, tenant: str) -> Telemetry:
    """Each replay is a tenant of its own, or the predictors would drop its samples as repeats."""
    job = f"{REPLAY_POOL}/{tenant}/{event.attempt.job.partition('/')[2].replace('/', '.')}"
    return event.model_copy(update={"pool": REPLAY_POOL, "attempt": replace(event.attempt, job=job)})


async def _send(bus: Bus, events: list[tuple[float, Telemetry]], speed: float) -> None:
    began_s = time.monotonic()
    batch: list[Telemetry] = []
    for time_s, event in events:
        wait_s = began_s + (time_s - events[0][0]) / speed - time.monotonic()
        if wait_s > 0 or len(batch) == BATCH_RECORDS:
            await asyncio.gather(publish(bus, batch), asyncio.sleep(wait_s))
            batch = []
        batch.append(event)
    await publish(bus, batch)
