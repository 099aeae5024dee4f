"""Which running jobs must give way to a waiting one, and from when."""

from dataclasses import dataclass
from typing import Literal

from slicewise_placement.queue.limits import TenantLimits
from slicewise_placement.queue.order import Order
from slicewise_placement.queue.preemptible import Group, group_of
from slicewise_placement.settings import PoolSettings
from slicewise_placement.state.clock import Clock
from slicewise_placement.state.records import JobRecord

Ground = Literal["quota", "priority", "turn"]


@dataclass
class Yielding:
    settings: PoolSettings
    clock: Clock
    order: Order
    limits: TenantLimits

    @property
    def takes_turns(self) -> bool:
        """Where waits are limited, a job that has its place keeps it; else none would ever be turned away."""
        return self.order.preempts and self.settings.max_wait_s is None

    def ground(self, group: Group, job: JobRecord) -> Ground | None:
        same_tenant = group.tenant == job.tenant
        if not same_tenant and self.limits.tenants.have_terms:
            if not self.limits.borrowed_gpus(group.tenant):
                return None
            if self.limits.within_quota(job):
                return "quota"
        if not (group.checkpoints and self.order.preempts) or group.priority > job.spec.priority:
            return None
        if group.priority < job.spec.priority:
            return "priority"
        return "turn" if self.takes_turns and self.order.take_turns(group.whole_gpus, same_tenant) else None

    def will_yield(self, other: JobRecord, job: JobRecord) -> bool:
        """Now, or once it has had its minimum run."""
        ground = other.preemptible and self.ground(group_of(other), job)
        return bool(ground) and (ground != "turn" or self.turn_ends_s(other, job) <= self.clock.now_s)

    def turn_ends_s(self, other: JobRecord, job: JobRecord) -> float:
        """When the running job will have had so much service that the waiting one ranks before it."""
        live = other.current
        began_s = self.clock.now_s if live.began_s is None else live.began_s
        return began_s + max(0, self.order.turn_gpu_s(other, job) - other.served_gpu_s) / live.gpu_share
