"""As PAL and Gandiva do: after each pass, place all checkpointing jobs on whole GPUs again."""

from collections.abc import Iterator

from slicewise_placement.cluster.cluster import allocation_for
from slicewise_placement.cluster.speeds import locality_penalty
from slicewise_placement.jobs.plans import Plan, Reserve, Step, Take
from slicewise_placement.models import restart
from slicewise_placement.queue.dependencies import oldest_first
from slicewise_placement.rebalance.moves import Moves
from slicewise_placement.state.phases import Placement, Places
from slicewise_placement.state.records import JobRecord
from slicewise_placement.state.values import changed


class Rounds(Moves):
    def around(self, queue_plan: Plan) -> Iterator[Step]:
        yield from queue_plan
        if self.on_whole_gpus:
            yield from self._round(self.movable() if self.budget.per_hour else [])
            self.pause()

    def in_order(self, jobs: list[JobRecord]) -> list[JobRecord]:
        """In which they choose."""
        return jobs

    def place_again(self, jobs: list[JobRecord], allocations: list[str]) -> dict[JobRecord, Placement]:
        """New places for all, if these allocations were gone. Empty if one finds none."""
        placements = {}
        with self.search.cluster.suppose(without=allocations) as change:
            for job in self.in_order(jobs):
                if not (found := self.search.find(job, self.candidates_for(job.need).options)):
                    return {}
                placements[job] = found
                change(job.key, allocation_for(job, found.places))
        return placements

    def _round(self, jobs: list[JobRecord]) -> Iterator[Step]:
        """Only one that gains more than it costs is run."""
        placements = self.place_again(jobs, [job.current.attempt.key for job in jobs])
        moved = {
            job: found for job, found in placements.items() if found.places != job.current.attempt.places
        }
        delays_s = {job: restart.delay_s(self.search.settings, job) for job in moved}
        gain = sum(job.gpu_share * (self.saved_s(job, moved[job].places) - delays_s[job]) for job in moved)
        free = not any(delays_s.values())
        if gain > 0 and (free or self.budget.allows(len(moved))):
            yield from (self.step(job, found, free=free) for job, found in moved.items())


class BlindRounds(Rounds):
    """It knows nothing of GPUs' speeds."""

    def slowdown(self, job: JobRecord, places: Places | None = None) -> float:
        return locality_penalty(job, places or job.current.attempt.places)


class RoundsByClass(Rounds):
    """Of the jobs that start or move together, the class whose speed varies most chooses first."""

    def may_start_at_once(self) -> bool:
        return False

    def around(self, queue_plan: Plan) -> Iterator[Step]:
        return super().around(self._starting_together(queue_plan))

    def in_order(self, jobs: list[JobRecord]) -> list[JobRecord]:
        slowdowns = self.search.speeds.slowdowns
        variation = {
            job_class: sum(abs(slowdown - 1) for _, slowdown in sorted(slowdowns.get(job_class, {}).items()))
            for job_class in {job.job_class for job in jobs}
        }
        return sorted(jobs, key=lambda job: -variation[job.job_class])

    def _starting_together(self, queue_plan: Plan) -> Iterator[Step]:
        first_choices: dict[JobRecord, Placement] = {}
        for step in queue_plan:
            if isinstance(step, Take) and step.job.need.gpus and not step.job.live:
                first_choices[step.job] = step.placement
                yield Reserve(step.job, step.placement)
            else:
                yield step
        jobs = list(first_choices)
        again = self.place_again(jobs, [job.key for job in jobs]) if len(jobs) > 1 else {}
        for job in oldest_first(jobs):
            yield Take(job, changed(again.get(job, first_choices[job]), borrowed=first_choices[job].borrowed))
