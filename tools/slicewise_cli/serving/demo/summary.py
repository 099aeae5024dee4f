"""The demo's figures, measured from the jobs' own records."""

import statistics
from collections.abc import Sequence

from slicewise.events.status import Job

LABELS = {
    "succeeded": "jobs that succeeded",
    "makespan_s": "all done after (s)",
    "mean_completion_s": "mean time to finish (s)",
    "mean_wait_s": "mean wait (s)",
    "early_restarts": "early restarts",
    "ooms": "out-of-memory crashes",
}


def figures(jobs: Sequence[Job]) -> dict[str, float]:
    outcomes = [attempt.outcome for job in jobs for attempt in job.history]
    ends_s = [job.ended_s or job.submitted_s for job in jobs]
    starts_s = [(job.history and job.history[0].started_s) or job.submitted_s for job in jobs]
    submitted_s = statistics.fmean(job.submitted_s for job in jobs)
    return {
        "succeeded": outcomes.count("succeeded"),
        "makespan_s": round(max(ends_s) - min(job.submitted_s for job in jobs), 1),
        "mean_completion_s": round(statistics.fmean(ends_s) - submitted_s, 1),
        "mean_wait_s": round(statistics.fmean(starts_s) - submitted_s, 1),
        "early_restarts": outcomes.count("restarted"),
        "ooms": outcomes.count("oom"),
    }
