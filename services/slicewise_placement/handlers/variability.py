"""Learns GPUs' speeds: from a profile, and from the progress and clocks of the jobs on them.

A job's progress says how slow its slowest GPU is, once its rate on median GPUs is known from its own past
or its workload's. Clocks say which GPU that is, and speak alone when a job reports no progress.
"""

import statistics
from dataclasses import dataclass

from slicewise.events import reasons
from slicewise.events.inbox import Activity, Profiled
from slicewise_placement.cluster.speeds import SLOW, Speeds, locality_penalty
from slicewise_placement.handlers.learning import Learning
from slicewise_placement.jobs.transitions import Jobs
from slicewise_placement.state.clock import Clock
from slicewise_placement.state.outbox import Outbox
from slicewise_placement.state.phases import Running
from slicewise_placement.state.records import GpuSpeed, JobRecord, PoolHistory, SpeedSource, gpu_key
from slicewise_placement.state.values import changed

_NOISE = 1.1
_KEPT_CLOCKS = 64
_KEPT_RATES = 8
_FIRST_LAPSE_S = 3600
_LONGEST_LAPSE_S = 86400
_UNCLASSIFIED = "mixed"
_Known = dict[str, GpuSpeed | None]


def classify(compute_use: float, bandwidth_use: float) -> str:
    """By which of the two a job leans on. A job that uses little of either says nothing."""
    if max(compute_use, bandwidth_use) < 0.1:
        return ""
    leaning = compute_use / (compute_use + bandwidth_use)
    return "compute" if leaning > 0.7 else "memory" if leaning < 0.5 else "mixed"


@dataclass
class Variability:
    clock: Clock
    outbox: Outbox
    speeds: Speeds
    pool_history: PoolHistory
    jobs: Jobs
    learning: Learning

    def profiled(self, event: Profiled) -> None:
        unknown = []
        for entry in event.slowdowns:
            if (gpu := gpu_key(entry.node, entry.gpu)) in self.jobs.cluster.gpus:
                speed = GpuSpeed(entry.slowdown, "profile", self.clock.now_s)
                self._put(gpu, entry.job_class.lower() or _UNCLASSIFIED, speed)
            else:
                unknown.append(f"{entry.gpu} on {entry.node}")
        if unknown:
            self.outbox.reject(
                f"inbox.{event.pool}", reasons.UNKNOWN_GPUS(count=len(unknown), detail=unknown[0][:200])
            )

    def observe(self, job: JobRecord, event: Activity) -> None:
        self._classify(job, event)
        attempt = job.current.attempt
        # On a slice, or paging, its progress says more about its neighbours and memory than about the GPU.
        if attempt.place.compute_share < 1 or job.spec.oversubscribe or event.idle_s:
            return
        job_class = job.job_class or _UNCLASSIFIED
        own = [
            gpu_key(event.node, uuid)
            for place in attempt.places
            if place.node == event.node
            for uuid in place.gpus
        ]
        by_clock = self._by_clock(f"{attempt.place.model}/{job_class}", own, event)
        # The clock hardly matters to a job that waits for memory.
        for number, (gpu, slowdown) in enumerate(by_clock.items()) if job_class != "memory" else ():
            throttled_by = event.throttled[number][:80] if len(event.throttled) == len(own) else ""
            self._heed_clock(gpu, job_class, slowdown, throttled_by)
        if event.steps_per_s and not event.attempt.member:
            self._heed_progress(job, job_class, event.steps_per_s * locality_penalty(job, attempt.places))

    def lapse(self, gpu: str, due_s: float) -> None:
        for job_class, speed in self.speeds.records.get(gpu, {}).items():
            if speed.expires_s is not None and speed.expires_s <= self.clock.now_s:
                self._put(gpu, job_class, None)

    def _classify(self, job: JobRecord, event: Activity) -> None:
        if job.spec.job_class or event.compute_use is None or event.bandwidth_use is None:
            return
        if (job_class := classify(event.compute_use, event.bandwidth_use)) and job_class != job.job_class:
            job.job_class = self.learning.workload_of(job).job_class = job_class
            self.clock.pass_is_due = True

    def _by_clock(self, peers: str, gpus: list[str], event: Activity) -> dict[str, float]:
        """Each GPU's slowdown against the usual clock of its model under such jobs."""
        if len(event.clocks) != len(gpus) or not all(event.clocks):
            return {}
        seen = self.pool_history.clocks.get(peers, ())
        # A slow GPU's own readings must not become the standard.
        usual = statistics.median_high(seen) if seen else max(event.clocks)
        seen += tuple(clock for clock in event.clocks if clock * SLOW > usual)
        self.pool_history.clocks = {**self.pool_history.clocks, peers: seen[-_KEPT_CLOCKS:]}
        return {gpu: usual / clock for gpu, clock in zip(gpus, event.clocks, strict=True)}

    def _heed_clock(self, gpu: str, job_class: str, slowdown: float, throttled_by: str) -> None:
        old = self.speeds.get(gpu, job_class)
        before, by_clock = old.slowdown if old and old.confirmed else 1, bool(old and old.source == "clock")
        # A GPU can be slow at a normal clock, so a clock clears only what a clock has shown.
        if slowdown > before * _NOISE or (by_clock and slowdown * _NOISE < before):
            self._believe(
                gpu, job_class, slowdown if slowdown > _NOISE else 1, "clock", throttled_by=throttled_by
            )
        elif by_clock and before >= SLOW:
            self._believe(gpu, job_class, before, "clock", throttled_by=throttled_by)

    def _heed_progress(self, job: JobRecord, job_class: str, steps_per_s: float) -> None:
        phase = job.phase
        assert type(phase) is Running
        gpus = (gpu_key(place.node, uuid) for place in phase.live.attempt.places for uuid in place.gpus)
        known = {gpu: self.speeds.get(gpu, job_class) for gpu in gpus}
        expected = max(speed.slowdown if speed and speed.confirmed else 1 for speed in known.values())
        if not (usual := self._usual_steps_per_s(job, steps_per_s, expected)):
            return
        slowdown = usual / steps_per_s
        lagging = slowdown >= SLOW * max(1, expected)
        if slowdown < SLOW:
            job.blamed_gpu = ""
            self._clear(job_class, known)
        elif lagging and job.blamed_gpu and job.blamed_gpu not in known:
            # It is as slow on another GPU, so it was its own doing.
            self._clear(job_class, {job.blamed_gpu: self.speeds.get(job.blamed_gpu, job_class)})
            job.usual_steps_per_s, job.blamed_gpu, lagging = steps_per_s * expected, "", False
        # One reading may be a passing phase of the job, or have overtaken another member's clocks.
        elif lagging and phase.lagging:
            job.blamed_gpu = self._blame(job_class, known, slowdown)
        else:
            for gpu, speed in known.items():
                if speed and speed.source == "progress" and speed.slowdown == expected:
                    self._believe(gpu, job_class, expected, "progress")
        if lagging != phase.lagging:
            self.jobs.update(job, changed(phase, lagging=lagging))

    def _usual_steps_per_s(self, job: JobRecord, steps_per_s: float, expected: float) -> float | None:
        """What the job does on median GPUs. None if only this very reading says so."""
        if (own := job.usual_steps_per_s) and steps_per_s < _NOISE * own:
            return own
        # Either it is new, or it runs faster than was thought possible.
        workload = self.learning.workload_of(job)
        others = workload.steps_by_gpus.get(job.need.gpus, ())
        rates = (*others, steps_per_s * expected)[-_KEPT_RATES:]
        workload.steps_by_gpus = {**workload.steps_by_gpus, job.need.gpus: rates}
        # Runs of one workload can differ, so theirs count only while the faster ones agree.
        fastest = sorted(others)[-2:]
        usual = fastest[0] if len(fastest) == 2 and fastest[1] < _NOISE * fastest[0] else None
        job.usual_steps_per_s = max(usual or 0, steps_per_s * (1 if usual else expected))
        return job.usual_steps_per_s if own or usual else None

    def _clear(self, job_class: str, known: _Known) -> None:
        """No GPU is slower than a job that waits for it."""
        for gpu, speed in known.items():
            if not (speed and speed.confirmed) or (speed.slowdown >= SLOW and speed.source != "clock"):
                self._believe(gpu, job_class, 1, "progress")

    def _blame(self, job_class: str, known: _Known, slowdown: float) -> str:
        """Gives the GPU, if only one is in question. Several share the blame, so that jobs try other sets."""
        suspects = [gpu for gpu, speed in known.items() if not (speed and speed.confirmed)] or list(known)
        for gpu in suspects:
            shared = min(slowdown, self.speeds.of(gpu, job_class) + max(0.05, (slowdown - 1) / len(suspects)))
            self._believe(gpu, job_class, shared, "progress", confirmed=len(suspects) == 1)
        return suspects[0] if len(suspects) == 1 else ""

    def _believe(
        self,
        gpu: str,
        job_class: str,
        slowdown: float,
        source: SpeedSource,
        *,
        confirmed: bool = True,
        throttled_by: str = "",
    ) -> None:
        """The longer a GPU has been slow, the longer it is left alone."""
        old, now_s = self.speeds.get(gpu, job_class), self.clock.now_s
        since_s = old.since_s if old and min(old.slowdown, slowdown) >= SLOW else now_s
        expires_s = (
            now_s + min(max(_FIRST_LAPSE_S, 2 * (now_s - since_s)), _LONGEST_LAPSE_S)
            if slowdown > 1
            else None
        )
        self._put(
            gpu, job_class, GpuSpeed(round(slowdown, 3), source, since_s, expires_s, confirmed, throttled_by)
        )

    def _put(self, gpu: str, job_class: str, speed: GpuSpeed | None) -> None:
        self.speeds.put(gpu, job_class, speed)
        self.clock.pass_is_due = True
        if speed and speed.expires_s is not None:
            self.clock.remind(speed.expires_s, "speed", gpu)
