"""Feeds `requests` to the admission core, at least once."""

import asyncio

from slicewise.bus import topics
from slicewise.bus.protocol import Bus, Record, publish
from slicewise.bus.runner import first_of, keep_trimming, log, set_aside
from slicewise.events.base import Event
from slicewise.events.status import Rejected
from slicewise_admission.core import AdmissionCore, Incoming


async def run(bus: Bus) -> None:
    await bus.create(topics.SHARED)
    done: dict[tuple[str, int], int] = {}
    await first_of(
        _admit(bus, done),
        keep_trimming(
            bus, lambda: [(topics.requests(name), part, end) for (name, part), end in done.items()]
        ),
    )


async def _admit(bus: Bus, done: dict[tuple[str, int], int]) -> None:
    # Requests wait on the bus until there is a pool, so services may start in any order.
    while not (pools := topics.pools_in(await bus.topics())):
        await asyncio.sleep(0.2)
    async with bus.group("admission", topics.REQUESTS.name) as requests:
        log.info("ready", service="admission")
        while True:
            if records := await requests.read(1):
                core = AdmissionCore(pools)
                events = _handle(core, records)
                if core.met_unknown_pool and pools != (pools := topics.pools_in(await bus.topics())):
                    events = _handle(AdmissionCore(pools), records)
                await publish(bus, events)
                await requests.commit()
                done.update({(record.topic, record.partition): record.offset + 1 for record in records})
                for event in events:
                    if isinstance(event, Rejected):
                        log.warning("rejected", origin=event.origin, cause=event.cause)


def _handle(core: AdmissionCore, records: list[Record]) -> list[Event]:
    events: list[Event] = []
    for record in records:
        tenant = record.topic.partition(".")[2] or None
        try:
            events += core.handle(Incoming(record.value, record.origin, record.time_s, tenant))
        except Exception as error:
            events.append(set_aside(record, error))
    return events
