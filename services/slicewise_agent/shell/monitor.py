"""Follows one attempt from its start to its end, whichever incarnation started it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from slicewise import preload
from slicewise_agent.core.exits import classify
from slicewise_agent.core.instructions import Launched, Observation
from slicewise_agent.executor.launcher import Supervisor
from slicewise_agent.executor.orphans import end_orphans
from slicewise_agent.node.gpus import NodeGpus
from slicewise_agent.node.job_reports import read_report
from slicewise_agent.node.journal import Entry
from slicewise_agent.node.settings import AgentSettings
from slicewise_agent.shell.log_shipper import LogShipper
from slicewise_agent.shell.log_tail import LogTail


@dataclass(frozen=True)
class Surroundings:
    settings: AgentSettings
    shipper: LogShipper
    hardware: NodeGpus
    tell_core: Callable[[Observation], None]
    on_started: Callable[[], None]


class Attendant:
    def __init__(self, around: Surroundings, entry: Entry) -> None:
        self._around = around
        self._entry = entry
        self._key = entry.assignment.attempt.key
        self._saved = entry.load_cursor()
        self._peak_mib: float = self._saved.get("peak_mib", 0)
        self._energy_j: float | None = self._saved.get("energy_j")
        self._log = LogTail(
            around.settings.pool,
            entry.assignment.attempt,
            str(entry.log_file),
            str(entry.cut_file),
            self._saved.get("offset", 0),
        )
        self._launched = False

    async def follow(self, child: Supervisor | None) -> None:
        """`child` is None for an adopted attempt, which can only be polled."""
        period_s = wait_s = self._around.settings.sample_s
        while True:
            if child:
                await child.news(wait_s)
            # A child that has not taken its lock yet would look like one that never will.
            result = None if child and not child.gone else self._entry.result()
            await self._notice_start()
            if result:
                break
            if self._launched:
                await self._measure()
                wait_s = 0 if await self._ship(period_s) else period_s
            if not child or child.gone:
                await asyncio.sleep(wait_s)
        while "vanished" in result and not await asyncio.to_thread(end_orphans, self._entry):
            await asyncio.sleep(period_s)
        self._note_energy(await self._around.hardware.detach(self._entry.assignment))
        # Output goes first, unless there is so much that the slice would stand idle for it.
        self._log.end(result)
        await self._ship(0)
        self._around.shipper.take_over(self._log)
        place = self._entry.assignment.place
        if place.emulated:
            resident_mib = result.get("peak_resident_kib", 0) / 1024 / len(place.gpus)
            self._peak_mib = max(self._peak_mib, resident_mib * self._around.settings.memory_scale)
        elif record := self._allocations():
            self._peak_mib = max(self._peak_mib, record.context_mib + record.peak_mib)
        last_output = self._log.last_output()
        exited = classify(
            self._entry.assignment, result, last_output, self._peak_mib, self._entry.setup.memory_limit_mib
        )
        self._around.tell_core(replace(exited, energy_j=self._energy_j, output_bytes=self._log.output_bytes))

    async def _notice_start(self) -> None:
        if not self._launched and (started := self._entry.started()):
            self._launched = True
            self._around.tell_core(Launched(self._key, started["started_s"], str(self._entry.log_file)))
            self._around.on_started()
            if pid := self._entry.supervisor_pid():
                # A container's processes have an ancestor of their own.
                parent_pid = started.get("parent_pid") or pid
                await self._around.hardware.attach(self._entry.assignment, parent_pid, self._energy_j)

    async def _measure(self) -> None:
        self._note_energy(self._around.hardware.energy_j(self._key))
        if not (sample := await self._around.hardware.measure(self._entry.assignment)):
            return
        used_mib = max(sample.used_mib, self._allocated_mib())
        self._peak_mib = max(self._peak_mib, used_mib)
        report = read_report(self._entry.report_file)
        cached_mib = report.cached_mib if report.cached_mib < used_mib else 0
        self._around.tell_core(
            replace(
                sample, used_mib=used_mib, progress=report.progress, cached_mib=cached_mib, steps=report.steps
            )
        )

    def _allocated_mib(self) -> float:
        """The driver shows only the part of an overflowing job's memory that is on the GPU now."""
        if not (record := self._allocations()):
            return 0
        return record.context_mib + (preload.allocated_mib(self._entry.allocations_file) or 0)

    def _allocations(self) -> preload.Allocations | None:
        if not self._entry.assignment.overflow:
            return None
        return preload.recorded_allocations(self._entry.allocations_file)

    def _note_energy(self, energy_j: float | None) -> None:
        if energy_j is not None:
            self._energy_j = energy_j

    async def _ship(self, for_s: float) -> bool:
        """Says whether more output is ready to go."""
        is_behind = await self._around.shipper.send(self._log, for_s)
        cursor = {"offset": self._log.offset, "peak_mib": self._peak_mib, "energy_j": self._energy_j}
        if cursor != self._saved:
            self._saved = cursor
            self._entry.save_cursor(cursor)
        return is_behind
