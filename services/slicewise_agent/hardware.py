"""The node's GPUs, called from one thread: NVML wants its calls in turn, and some of them block."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from slicewise.gpu.device import Gpu, GpuError
from slicewise_agent.gpu_actions import look, repartition
from slicewise_agent.instructions import ApplyLayout, Assignment, GpuSeen, Identity, Measured, Repartitioned

T = TypeVar("T")


class Hardware:
    def __init__(self, gpus: Sequence[Gpu]) -> None:
        self._gpus = {gpu.uuid: gpu for gpu in gpus}
        self._thread = ThreadPoolExecutor(1, "gpu")

    @property
    def uuids(self) -> list[str]:
        return list(self._gpus)

    def close(self) -> None:
        self._thread.shutdown()

    async def look(self, uuid: str) -> GpuSeen:
        return await self._call(lambda: look(self._gpus[uuid]))

    async def repartition(self, order: ApplyLayout, identity: Identity) -> Repartitioned:
        return await self._call(lambda: repartition(self._gpus[order.uuid], order, identity))

    async def attach(self, assignment: Assignment, parent_pid: int) -> None:
        for gpu, device in self._devices(assignment):
            with suppress(GpuError):
                await self._call(partial(gpu.attach, device, parent_pid))

    async def measure(self, assignment: Assignment) -> Measured | None:
        """None if its GPUs do not answer."""
        try:
            return await self._call(lambda: self._measure(assignment))
        except GpuError:
            return None

    def _measure(self, assignment: Assignment) -> Measured | None:
        if not (devices := self._devices(assignment)):
            return None
        # Each emulated GPU sees the whole process tree, so they share it out.
        sharing = len(devices) if assignment.place.emulated else 1
        used_mib = max(gpu.memory_used_mib(device) for gpu, device in devices) / sharing
        gpu, device = devices[0]
        return Measured(assignment.attempt.key, used_mib, gpu.utilisation(device))

    def _devices(self, assignment: Assignment) -> list[tuple[Gpu, str]]:
        pairs = zip(assignment.place.gpus, assignment.devices, strict=True)
        return [(self._gpus[uuid], device) for uuid, device in pairs if uuid in self._gpus]

    async def _call(self, action: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, action)
