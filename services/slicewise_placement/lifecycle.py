"""The states of a job, and the only moves between them.

`starting` means that a place is held and the agent has been told. A job goes back to `queued` to wait
for a larger place, for a retry, or because its slice could not be cut.
"""

from slicewise.events.status import JobState

TRANSITIONS: dict[JobState, tuple[JobState, ...]] = {
    "queued": ("starting", "cancelled", "rejected", "failed"),
    "starting": ("running", "queued", "failed", "cancelled"),
    "running": ("succeeded", "failed", "cancelled", "queued", "starting"),
    "succeeded": (),
    "failed": (),
    "cancelled": (),
    "rejected": (),
}
