"""What `/metrics`, `/healthz` and `/readyz` say of the services in this process."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from prometheus_client import (
    CollectorRegistry,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from slicewise import __version__
from slicewise.bus.protocol import Bus
from slicewise.errors import SlicewiseError
from slicewise.service.vitals import Vitals

_LAG_TIMEOUT_S = 4.5
_BUS_TIMEOUT_S = 3
"""Together within the time that the server gives a page."""
_FRESH_S = 1
"""However often it is asked, the services answer only once in this time."""


class Answer(NamedTuple):
    status: int
    text: str


class Monitor:
    def __init__(self, bus: Bus, services: Sequence[Vitals]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._bus = bus
        self._services: dict[str, list[Vitals]] = {}
        for vitals in services:
            self._services.setdefault(vitals.service, []).append(vitals)
        self._pages: dict[str, Callable[[], Coroutine[Any, Any, Answer]]] = {
            "/metrics": self._metrics,
            "/readyz": self._readiness,
        }
        self._latest: dict[str, tuple[float, asyncio.Task[Answer]]] = {}

    async def answer(self, path: str) -> Answer:
        if path == "/healthz":
            return Answer(200, "alive\n")
        if path not in self._pages:
            return Answer(404, "try /metrics, /healthz or /readyz\n")
        began_s, task = self._latest.get(path, (0, None))
        if not task or (task.done() and time.monotonic() - began_s > _FRESH_S):
            task = asyncio.create_task(self._pages[path]())
            self._latest[path] = time.monotonic(), task
        return await asyncio.shield(task)

    async def _readiness(self) -> Answer:
        is_reached = await self._reaches_bus()
        lines = [f"{name}: {_worst(group).state}" for name, group in self._services.items()]
        is_ready = is_reached and all(map(_is_ready, self._services.values()))
        return Answer(
            200 if is_ready else 503, "\n".join([*lines, f"bus: {'up' if is_reached else 'down'}", ""])
        )

    async def _metrics(self) -> Answer:
        lags = await asyncio.gather(*(_lag(group[0]) for group in self._services.values()))
        is_reached = any(lag is not None for lag in lags) or await self._reaches_bus()
        families = list(self._of_services(is_reached, lags))
        for group in self._services.values():
            families += group[0].metrics() if group[0].metrics else ()
        registry = CollectorRegistry()
        registry.register(_Collected(families))
        ProcessCollector(registry=registry)
        return Answer(200, generate_latest(registry).decode())

    def _of_services(self, is_reached: bool, lags: Sequence[int | None]) -> Iterator[Metric]:
        info = _gauge("info", "1 for each service in the process.", "version")
        ready = _gauge("ready", "1 if it is connected and restored, as a leader or a standby.")
        lag = _gauge("consumer_lag", "Records that wait for the service, over all of its instances.")
        reconnects = _counter("reconnects", "Fresh starts after an outage, a takeover or a fault.")
        rejected = _counter("rejected_messages", "Messages that it set aside in `rejected`.")
        for (name, group), waiting in zip(self._services.items(), lags, strict=True):
            info.add_metric([name, __version__], 1)
            ready.add_metric([name], is_reached and _is_ready(group))
            reconnects.add_metric([name], sum(vitals.reconnects for vitals in group))
            rejected.add_metric([name], sum(vitals.rejected for vitals in group))
            if waiting is not None:
                lag.add_metric([name], waiting)
        yield from (info, ready, lag, reconnects, rejected)

    async def _reaches_bus(self) -> bool:
        """A service that only reads would not notice that the broker is gone."""
        with suppress(SlicewiseError, TimeoutError):
            await asyncio.wait_for(self._bus.topics(), _BUS_TIMEOUT_S)
            return True
        return False


async def _lag(vitals: Vitals) -> int | None:
    with suppress(SlicewiseError, TimeoutError):
        return await asyncio.wait_for(vitals.lag(), _LAG_TIMEOUT_S) if vitals.lag else None
    return None


def _worst(group: list[Vitals]) -> Vitals:
    """`dev` may run several agents."""
    return min(group, key=lambda vitals: vitals.is_ready)


def _is_ready(group: list[Vitals]) -> bool:
    return _worst(group).is_ready


# Kubernetes' scrapers overwrite a label called `service`.
def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"slicewise_{name}", meaning, labels=["component", *labels])


def _counter(name: str, meaning: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"slicewise_{name}", meaning, labels=["component"])


class _Collected:
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> list[Metric]:
        return self._families
