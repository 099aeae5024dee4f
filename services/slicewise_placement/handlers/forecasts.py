"""The predictor's news. A job that will outgrow its slice joins the queue, and runs on meanwhile."""

from dataclasses import dataclass

from slicewise.events import reasons
from slicewise.events.base import AttemptRef
from slicewise.events.inbox import Forecast, Saturated
from slicewise_placement.cluster.nodes import Nodes
from slicewise_placement.handlers.learning import Learning
from slicewise_placement.jobs.transitions import Jobs
from slicewise_placement.models import history
from slicewise_placement.sizing.base import MAX_RESTARTS, Sizing
from slicewise_placement.state.phases import Running
from slicewise_placement.state.records import JobRecord
from slicewise_placement.state.values import changed

_ALIKE = 0.75


@dataclass
class Forecasts:
    jobs: Jobs
    nodes: Nodes
    sizing: Sizing
    learning: Learning

    def forecast(self, event: Forecast) -> None:
        job = self._job_of(event.attempt)
        if not (job and type(job.phase) is Running and job.preemptible):
            return
        place = job.current.attempt.place
        if self.nodes.records[place.node].lost_s is not None:
            return
        if event.restart and not (self.sizing.learns and self._knows_better(job, event)):
            self._ask_for_more(job, event)
        elif not event.restart and job.outgrowing and not job.thrashed:
            need = changed(job.need, memory_mib=place.memory_mib)
            self.jobs.resize(job, need, "restart", reasons.FORECAST_WITHDRAWN())
            self.jobs.set_outgrowing(job, None)

    def saturated(self, event: Saturated) -> None:
        if not (self.sizing.learns and (job := self._job_of(event.attempt))):
            return
        compute_share, asked = job.current.attempt.place.compute_share, job.spec.need
        with self.learning.resizing_after(job) as workload:
            history.add_utilisation(workload, compute_share, 1)
        # A profile or a GPU was chosen by the user. And the last restarts are kept for memory.
        may_move = not (asked.profile or asked.gpus) and job.restarts < MAX_RESTARTS - 2
        if may_move and workload.compute > 1.05 * compute_share and type(job.phase) is Running:
            self.jobs.update(job, changed(job.phase, saturated=True))
            self.jobs.clock.pass_is_due = True

    def _job_of(self, attempt: AttemptRef) -> JobRecord | None:
        job = self.jobs.records.get(attempt.job)
        return job if job and job.live and job.live.attempt.key == attempt.key else None

    def _ask_for_more(self, job: JobRecord, event: Forecast) -> None:
        place, wanted_mib, candidates_for = (
            job.current.attempt.place,
            self.sizing.forecast_mib(event),
            self.sizing.candidates_for,
        )
        need = self.sizing.larger_need(job, place, wanted_mib)
        if need and not (job.outgrowing and candidates_for(need).options == candidates_for(job.need).options):
            needed_mib = max(wanted_mib, need.memory_mib)
            reason = reasons.FORECAST(detail=event.reason, needed_mib=needed_mib, slice_mib=place.memory_mib)
            self.jobs.resize(job, need, "restart", reason)
            self.jobs.set_outgrowing(job, reason)

    def _knows_better(self, job: JobRecord, event: Forecast) -> bool:
        """Other attempts are evidence that the predictor, which sees only one, does not have."""
        workload = self.sizing.workloads.get(job.workload_key)
        if workload and workload.fixed_share:
            return True
        if _scales_with_its_slice(job, event, workload.compute if workload else 0):
            self.learning.workload_of(job).fixed_share = True
            self.jobs.note(job, "restart", reasons.FIXED_SHARE())
            return True
        # Until it passes what earlier runs reached in no more room, it is only doing as they did.
        usual_mib = history.peak_mib(workload) if workload else 0
        return event.used_mib <= usual_mib <= job.current.attempt.place.memory_mib


def _scales_with_its_slice(job: JobRecord, event: Forecast, compute: float) -> bool:
    """A job that starts again needs the same MiB at the same age. One that takes a share needs more."""
    before, place = job.history[-1] if job.history else None, job.current.attempt.place
    if not before or before.outcome != "restarted" or job.spec.checkpoints:
        return False
    if not (before.peak_mib and before.duration_s and event.elapsed_s):
        return False
    # A job that was short of compute now ages faster.
    was_short = compute > before.place.compute_share
    speedup = max(1, place.compute_share / before.place.compute_share) if was_short else 1
    expected_mib = before.peak_mib * max(1, speedup * event.elapsed_s / before.duration_s)
    return event.used_mib >= _ALIKE * expected_mib * max(2, place.memory_mib / before.place.memory_mib)
