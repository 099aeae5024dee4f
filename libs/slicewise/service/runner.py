"""What every service's shell shares: logging, riding out outages, and setting bad messages aside."""

import asyncio
import logging
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import structlog

from slicewise.bus.protocol import Bus, Record
from slicewise.bus.topics import Topic
from slicewise.errors import BadInput, SlicewiseError, Unavailable
from slicewise.events.redact import rejection
from slicewise.events.status import Rejected
from slicewise.service import vitals
from slicewise.service.log_lines import FORMATS
from slicewise.service.vitals import Vitals

log = structlog.get_logger()
_MAX_PAUSE_S = 5
_LOG_STANDBY_AFTER_S = 2
ERASE_EVERY_S = 5

ReadSoFar = Callable[[], Awaitable[Iterable[tuple[Topic, int, int]]]]
"""Gives topic, partition and the first offset that is not yet safely handled."""


def configure_logging(level: int = logging.INFO, style: str = "text") -> None:
    structlog.configure(
        # The richer formatters print local variables, which can hold a job's environment.
        processors=[structlog.processors.format_exc_info, FORMATS[style]],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )
    # Below this level libraries print records, and with them environments.
    logging.basicConfig(level=logging.ERROR, handlers=[_LibraryErrors()])


class _LibraryErrors(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # As in the standard handlers, a library's faulty call must not reach that library.
        try:
            log.error(record.getMessage(), logger=record.name, exc_info=record.exc_info)
        except Exception:
            self.handleError(record)


def announce(state: vitals.State, **facts: object) -> None:
    own = vitals.own()
    own.state = state
    log.info(state, service=own.service, **facts)


def stand_by(**facts: object) -> None:
    """The service is connected, and waits for its turn. Every start does so briefly, which is not logged."""
    own = vitals.own()
    own.state = "standby"

    def tell() -> None:
        if own.state == "standby":
            announce("standby", **facts)

    asyncio.get_running_loop().call_later(_LOG_STANDBY_AFTER_S, tell)


async def keep_running(own: Vitals, run: Callable[[], Awaitable[None]]) -> None:
    """Each run builds its state from what is durable, so any outage is mended by starting a new one."""
    vitals.CURRENT.set(own)
    pause_s = 0.1
    while True:
        began_s = time.monotonic()
        try:
            await run()
        except Unavailable as error:
            own.state, own.reconnects = "reconnecting", own.reconnects + 1
            pause_s = 0.1 if time.monotonic() - began_s > 60 else min(2 * pause_s, _MAX_PAUSE_S)
            log.warning("reconnecting", service=own.service, cause=str(error))
            await asyncio.sleep(pause_s)


async def first_of(*jobs: Coroutine[Any, Any, object]) -> None:
    """Run these together until one ends or fails, then end the rest."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


async def interrupted() -> None:
    """Returns on SIGINT or SIGTERM."""
    arrived = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, arrived.set)
    await arrived.wait()


async def keep_trimming(bus: Bus, read_so_far: ReadSoFar) -> None:
    while True:
        await asyncio.sleep(bus.trim_every_s)
        for topic, partition, offset in await read_so_far():
            with _warning("could not trim", topic):
                await bus.trim(topic, partition, offset)


async def keep_erasing(bus: Bus, read_so_far: ReadSoFar, in_clear: Callable[[str, int], bool]) -> None:
    """`in_clear` says whether a topic's partition has lately had an environment that was not sealed."""
    while True:
        await asyncio.sleep(ERASE_EVERY_S)
        for topic, partition, offset in await read_so_far():
            with _warning("could not erase", topic):
                await bus.erase(topic, partition, offset, in_clear(topic.name, partition))


@contextmanager
def _warning(event: str, topic: Topic) -> Iterator[None]:
    try:
        yield
    except SlicewiseError as error:
        log.warning(event, topic=topic.name, cause=str(error))


def set_aside(record: Record, error: Exception) -> Rejected:
    """The entry in `rejected` for a record that could not be used."""
    rejected = rejection(record.value, record.origin, record.time_s, cause_of(error))
    note_rejection(rejected, None if isinstance(error, BadInput) else error)
    return rejected


def cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, BadInput) else f"internal error: {type(error).__name__}"


def note_rejection(rejected: Rejected, fault: Exception | None = None) -> None:
    vitals.own().rejected += 1
    log.warning("rejected", origin=rejected.origin, cause=rejected.cause, exc_info=fault)
