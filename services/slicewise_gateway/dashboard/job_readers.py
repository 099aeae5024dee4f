"""Reads a job's samples, forecasts and output for as long as someone looks at its page."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from slicewise.bus import topics
from slicewise.bus.protocol import Bus, Record
from slicewise.errors import SlicewiseError
from slicewise.events.status import Job
from slicewise_gateway.dashboard.curves import Curves
from slicewise_gateway.dashboard.output_tail import OutputTail
from slicewise_gateway.errors import HttpError

MAX_HISTORY_READ_S = 20
"""On Kafka a job shares its partition with many others. After this long, reading skips to recent records."""
MAX_WATCHED_JOBS = 64
MAX_WATCHED_JOBS_EACH = 16
"""For one tenant's viewers."""
_RECENT_S = 600
_CLOCK_SLACK_S = 60
_UNWATCHED_S = 10
_FIRST_ANSWER_S = 0.25
_RETRY_S = 3


class TopicReader:
    """Reads a job's records of one topic. `is_complete` may end it before the topic's end is reached."""

    def __init__(
        self,
        bus: Bus,
        topic: str,
        job: Job,
        take: Callable[[list[Record]], None],
        is_complete: Callable[[], bool] = bool,
    ) -> None:
        self._open = partial(bus.reader, topic, key=job.key)
        self._take = take
        self._is_complete = is_complete
        self._since_s = max(job.submitted_s, job.history[0].started_s or 0) - _CLOCK_SLACK_S
        self.caught_up = asyncio.Event()
        self.skipped = False
        self.problem = ""
        self.task = asyncio.create_task(self._keep_reading())

    async def _keep_reading(self) -> None:
        while not self._is_complete():
            try:
                await self._read()
            except TimeoutError:
                self.skipped, self._since_s = True, max(self._since_s, time.time() - _RECENT_S)
            except SlicewiseError:
                # The error names the bus, which is not for tenants to know.
                self.problem = "The gateway cannot read this from its bus just now."
                self.caught_up.set()
                await asyncio.sleep(_RETRY_S)
        self.caught_up.set()

    async def _read(self) -> None:
        async with self._open(since_s=self._since_s) as reader:
            self.problem = ""
            async with asyncio.timeout(None if self.skipped else MAX_HISTORY_READ_S):
                async for records in reader.backlog():
                    self._take(records)
                    if self._is_complete():
                        return
            self.caught_up.set()
            while not self._is_complete():
                self._take(await reader.read(1))


class JobReader:
    def __init__(self, bus: Bus, job: Job, viewer: str) -> None:
        self.viewer = viewer
        self.asked_s = time.monotonic()
        self.curves, self.tail = Curves(), OutputTail(job)
        self.samples = TopicReader(
            bus, topics.TELEMETRY.name, job, self.curves.take, partial(self.curves.has_all, job)
        )
        self.forecasts = TopicReader(bus, topics.FORECASTS.name, job, self.curves.take)
        self.output = TopicReader(bus, topics.LOGS.name, job, self.tail.take)
        self.parts = self.samples, self.forecasts, self.output

    def close(self) -> None:
        for part in self.parts:
            part.task.cancel()


class JobReaders:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._readers: dict[tuple[str, str], JobReader] = {}

    async def of(self, job: Job, viewer: str) -> JobReader:
        """The job has had an attempt. What has been read so far is there at once."""
        key = job.key, job.history[0].key
        if key not in self._readers:
            self._make_room(viewer)
            self._readers[key] = JobReader(self._bus, job, viewer)
        reader = self._readers[key]
        reader.asked_s = time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_ANSWER_S):
                for part in reader.parts:
                    await part.caught_up.wait()
        return reader

    async def close_unwatched(self) -> None:
        """For ever. When cancelled, it closes them all."""
        try:
            while True:
                await asyncio.sleep(1)
                for key, reader in list(self._readers.items()):
                    if time.monotonic() - reader.asked_s > _UNWATCHED_S:
                        self._readers.pop(key).close()
        finally:
            tasks = [part.task for reader in self._readers.values() for part in reader.parts]
            for reader in self._readers.values():
                reader.close()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _make_room(self, viewer: str) -> None:
        own = [key for key, reader in self._readers.items() if reader.viewer == viewer]
        if len(own) < MAX_WATCHED_JOBS_EACH and len(self._readers) < MAX_WATCHED_JOBS:
            return
        if not own:
            raise HttpError(429, f"the pages of {MAX_WATCHED_JOBS} jobs are open, which is the limit")
        self._readers.pop(min(own, key=lambda key: self._readers[key].asked_s)).close()
