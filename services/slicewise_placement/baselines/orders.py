"""Other orders of the queue."""

from slicewise_placement.queue.order import Order, Rank
from slicewise_placement.state.records import JobRecord

_FIRST_LEVEL_GPU_S = 3600


class Fifo(Order):
    overtaking = "never"
    by_fair_share = preempts = False

    def rank(self, job: JobRecord) -> Rank:
        return 0, 0, job.serial


class LeastAttainedService(Order):
    """Tiresias's queues: a job sinks to the next whenever its service has doubled."""

    overtaking = "free"
    by_fair_share = False

    def rank(self, job: JobRecord) -> Rank:
        return -job.spec.priority, _level(job), job.serial

    def take_turns(self, whole_gpus: bool, same_tenant: bool) -> bool:
        return True

    def turn_gpu_s(self, running: JobRecord, waiting: JobRecord) -> float:
        return _FIRST_LEVEL_GPU_S << _level(waiting)


def _level(job: JobRecord) -> int:
    return int(job.served_gpu_s / _FIRST_LEVEL_GPU_S).bit_length()
