"""The default sizing: a job gets what its workload's earlier runs needed."""

import math

from slicewise.events import reasons
from slicewise.events.base import Place
from slicewise.events.inbox import Forecast, Need
from slicewise.events.reasons import Reason
from slicewise.units import format_memory
from slicewise_placement.cluster.candidates import CandidateFinder
from slicewise_placement.models import duration, history
from slicewise_placement.models.first_try import cheapest_mib
from slicewise_placement.sizing.base import Sized, Sizing, clamped, describe_request
from slicewise_placement.state.records import JobRecord, WorkloadRecord
from slicewise_placement.state.values import changed

TRIM_AFTER_RUNS = 3
_ESTIMATE_MARGIN = 1.1
"""For a job that should not run out. No published peak is further above its estimate."""


class LearnedSizing(Sizing):
    learns = True
    forecaster = "default"

    def first_need(self, job: JobRecord) -> Sized:
        asked, workload = job.spec.need, self.workloads.get(job.workload_key)
        if asked.gpus or asked.profile or asked.memory_mib:
            is_known = workload and workload.runs and asked.gpus < 2
            return self._declared(job, workload) if workload and is_known else super().first_need(job)
        if workload and workload.runs and not self.why_fixed(job):
            need, reason = learned_need(self.candidates_for, asked, workload), _from_history(workload)
            if not job.preemptible and self._may_time_out(job, need, workload):
                return self.largest(job, need), reasons.SLICE_TOO_SLOW(because=reason)
            return need, reason
        floor_mib, estimate_mib = workload.floor_mib if workload else 0, job.spec.estimate_mib
        if job.preemptible:
            need, reason = self.estimated(job, estimate_mib) if estimate_mib else self._cheapest_try(asked)
        elif estimate_mib and floor_mib <= estimate_mib:
            need, reason = self.estimated(job, math.ceil(_ESTIMATE_MARGIN * estimate_mib))
        else:
            return self.unknown_and_safe(job, floor_mib)
        if workload and floor_mib > need.memory_mib:
            reason = reasons.FROM_FAILED_RUN(workload=workload.name, needed_mib=floor_mib)
            return learned_need(self.candidates_for, asked, workload), reason
        return changed(need, compute=workload.compute) if workload else need, reason

    def keeping_size(self, job: JobRecord, need: Need) -> Need:
        need = need if job.preemptible else self._sure_need(job, job.need.memory_mib)
        return changed(need, memory_mib=max(need.memory_mib, job.need.memory_mib))

    def grown(
        self, job: JobRecord, place: Place, wanted_mib: float, sizes_mib: tuple[int, ...], crashed: bool
    ) -> Need:
        if not job.preemptible:
            return self._sure_need(job, clamped(wanted_mib, sizes_mib))
        if workload := self.workloads.get(job.workload_key):
            wanted_mib = max(wanted_mib, history.memory_mib(workload))
        if crashed:
            wanted_mib = max(wanted_mib, cheapest_mib(self.pool_history, sizes_mib, place.memory_mib))
        need = super().grown(job, place, wanted_mib, sizes_mib, crashed)
        return (
            changed(need, compute=workload.compute) if workload and not (need.profile or need.gpus) else need
        )

    def forecast_mib(self, forecast: Forecast) -> float:
        """Too large a slice is paid for all through the run; too small a one, until the next forecast."""
        return forecast.peak_mib

    def expected_s(self, job: JobRecord, place: Place) -> float | None:
        return duration.expected_s(job, place, self.workloads.get(job.workload_key), self.pool_history)

    def _declared(self, job: JobRecord, workload: WorkloadRecord) -> Sized:
        asked, size = job.spec.need, describe_request(job.spec.need)
        learned = learned_need(self.candidates_for, Need(gpu_model=asked.gpu_model), workload)
        # A request for a profile or a GPU may be for its compute, so only one for memory is adjusted.
        need = changed(asked, compute=workload.compute) if asked.memory_mib and workload.compute else asked
        if not 0 < self.candidates_for(learned).smallest_mib < self.candidates_for(asked).smallest_mib:
            return need, reasons.AS_REQUESTED(size=size)
        trusted = workload.runs >= TRIM_AFTER_RUNS and not self.why_fixed(job)
        if self.settings.trim_declared and asked.memory_mib and trusted:
            return learned, reasons.TRIMMED(size=size, because=_from_history(workload))
        enough = self.candidates_for(changed(learned, compute=0)).description
        return need, reasons.MORE_THAN_NEEDED(size=size, because=_from_history(workload), enough=enough)

    def _cheapest_try(self, asked: Need) -> Sized:
        sizes_mib = self.candidates_for(asked).sizes_mib
        if sizes_mib and (memory_mib := cheapest_mib(self.pool_history, sizes_mib)) > sizes_mib[0]:
            return changed(asked, memory_mib=memory_mib), reasons.FROM_OTHER_WORKLOADS(memory_mib=memory_mib)
        return asked, reasons.SMALLEST()

    def _sure_need(self, job: JobRecord, least_mib: int) -> Need:
        """After running out: what the workload's other runs needed, if that explains it; else the most."""
        asked, workload = job.spec.need, self.workloads.get(job.workload_key)
        if workload and not job.restarts and history.fitted_mib(workload) > job.history[-1].limit_mib:
            learned = learned_need(self.candidates_for, asked, workload)
            if self.candidates_for(learned).smallest_mib >= least_mib:
                return learned
        return self.largest(job, changed(asked, memory_mib=least_mib))

    def _may_time_out(self, job: JobRecord, need: Need, workload: WorkloadRecord) -> bool:
        """On the slowest slice that it could be given."""
        shares = [
            profile.compute / option.group.model.compute_slices
            for option in self.candidates_for(need).options_when_idle + self.candidates_for(need).options
            for profile in option.profiles
        ]
        if not (job.spec.time_limit_s and shares):
            return False
        return max(history.durations_s(workload, min(shares)), default=0) > job.spec.time_limit_s


def learned_need(candidates_for: CandidateFinder, asked: Need, workload: WorkloadRecord) -> Need:
    memory_mib = min([history.memory_mib(workload), *candidates_for(asked).sizes_mib[-1:]])
    return Need(memory_mib, asked.profile, asked.gpus, asked.gpu_model, workload.compute)


def _from_history(workload: WorkloadRecord) -> Reason:
    count, peak_mib = len(workload.recent), history.peak_mib(workload)
    later = f", and a later one at least {format_memory(workload.floor_mib)}" * (
        workload.floor_mib > peak_mib
    )
    compute = f", with up to {workload.compute:.0%} of a GPU's compute" if workload.compute else ""
    runs = f"the last {count} runs" if count > 1 else "the last run"
    return reasons.FROM_HISTORY(runs=runs, workload=workload.name, peak_mib=peak_mib, detail=later + compute)
