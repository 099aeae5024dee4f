"""A simulated node: the agent's core, with emulated GPUs and modelled processes as its shell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from slicewise.events.base import DEFAULT, Event, Outcome
from slicewise.events.commands import Command
from slicewise.gpu.catalogue import Entry
from slicewise.gpu.emulated import EmulatedGpu
from slicewise_agent import instructions as local
from slicewise_agent.core import AgentCore
from slicewise_agent.exits import over_limit
from slicewise_agent.gpu_actions import look, repartition
from slicewise_sim.clock import Clock
from slicewise_sim.modelled import ModelledJob
from slicewise_sim.schedule import Stint
from slicewise_sim.variability import Slowdowns


@dataclass(slots=True)
class Progress:
    """What a job carries from one attempt to the next."""

    job: ModelledJob
    saved_s: float = 0
    ready_s: float = 0


@dataclass
class World:
    """What all nodes share."""

    clock: Clock
    publish: Callable[[Event], None]
    repartition_s: float
    restart_s: float
    slowdowns: Slowdowns
    progress: dict[str, Progress] = field(default_factory=dict)
    """By the job's key."""
    stints: list[Stint] = field(default_factory=list)
    repartitions: int = 0


@dataclass(slots=True)
class _Process:
    assignment: local.Assignment
    progress: Progress
    begin_s: float
    slowdown: float
    peak_mib: float = 0

    def time_at(self, share: float) -> float:
        work_s = max(0, share * self.progress.job.duration_s - self.progress.saved_s)
        return self.begin_s + work_s * self.slowdown


class SimulatedNode:
    def __init__(self, world: World, name: str, entries: Sequence[Entry]) -> None:
        self._world = world
        self._identity = local.Identity(DEFAULT, name, journal=name, incarnation=1, may_switch_mig=True)
        gpus = [EmulatedGpu(entry, name, index) for index, entry in enumerate(entries)]
        self._gpus = {gpu.uuid: gpu for gpu in gpus}
        self._models = {entry.model.name: entry.model for entry in entries}
        self._core = AgentCore(self._identity, map(look, gpus))
        self._processes: dict[str, _Process] = {}
        world.publish(self._core.inventory())

    def handle(self, event: Command | local.Observation) -> None:
        clock = self._world.clock
        for output in self._core.handle(event, clock.now_s):
            match output:
                case Event():
                    self._world.publish(output)
                case local.Launch():
                    self._launch(output.assignment)
                case local.ApplyLayout():
                    clock.at(clock.now_s + self._world.repartition_s, self._repartition, output)
                case local.Halt():
                    # The grace time is counted in the time that a restart takes.
                    self._end(self._processes[output.key], output.outcome, output.reason)

    def _repartition(self, order: local.ApplyLayout) -> None:
        self._world.repartitions += 1
        self.handle(repartition(self._gpus[order.uuid], order, self._identity))

    def _launch(self, assignment: local.Assignment) -> None:
        world, place = self._world, assignment.place
        progress = world.progress[assignment.attempt.job]
        job = progress.job
        slowest = max(
            world.slowdowns.get((place.node, gpu, job.variability_class), 1) for gpu in place.indices
        )
        slowdown = slowest * max(1, job.compute / place.compute_share)
        process = _Process(assignment, progress, max(world.clock.now_s, progress.ready_s), slowdown)
        self._processes[assignment.attempt.key] = process
        world.clock.at(process.begin_s, self._begin, process)

    def _begin(self, process: _Process) -> None:
        self.handle(local.Launched(process.assignment.attempt.key, process.begin_s))
        job = process.progress.job
        self._reach(process, job.curve.index_at(process.progress.saved_s / (job.duration_s or 1)))

    def _reach(self, process: _Process, index: int) -> None:
        """The process gets to a point of its curve, or past the last one."""
        key, place, job = process.assignment.attempt.key, process.assignment.place, process.progress.job
        if key not in self._processes:
            return
        used = job.curve.used
        if index == len(used):
            self._end(process, "succeeded", "it exited with status 0")
            return
        used_mib = used[index] * job.peak_mib
        if used_mib > place.memory_mib:
            # As on a real GPU, the allocation that fails is never seen.
            self._end(process, "oom", over_limit(used_mib, place))
            return
        process.peak_mib = max(process.peak_mib, used_mib)
        following = index + 1
        watched = bool(process.assignment.watch) and len(used) > 1
        if watched or index == 0:
            utilisation = min(1, job.compute / place.compute_share) if job.compute else None
            self.handle(local.Measured(key, used_mib, utilisation))
        if not watched:
            # Nobody forecasts, so only the point that overflows can change anything.
            while following < len(used) and used[following] * job.peak_mib <= process.peak_mib:
                following += 1
        share = job.curve.at[following] if following < len(used) else 1
        self._world.clock.at(process.time_at(share), self._reach, process, following)

    def _end(self, process: _Process, outcome: Outcome, reason: str) -> None:
        world, attempt, place = self._world, process.assignment.attempt, process.assignment.place
        progress, now_s = process.progress, world.clock.now_s
        del self._processes[attempt.key]
        if progress.job.request.get("checkpoints") and outcome != "oom":
            progress.saved_s += (now_s - process.begin_s) / process.slowdown
        progress.ready_s = now_s + world.restart_s
        model = self._models[place.model]
        share = len(place.gpus) * model.by_name[place.profile].size / model.memory_slices
        shown = "failed" if outcome == "timed-out" else outcome
        world.stints.append(Stint(progress.job, attempt.number, place, share, process.begin_s, now_s, shown))
        exit_code = int(outcome != "succeeded")
        self.handle(local.Exited(attempt.key, outcome, reason, now_s, exit_code, process.peak_mib))
