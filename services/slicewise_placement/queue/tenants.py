"""What each tenant holds and has used."""

import math
from collections import defaultdict

from sortedcontainers import SortedList

from slicewise.events.base import Terms
from slicewise_placement.queue.quotas import Quotas
from slicewise_placement.queue.waiting import Waiting
from slicewise_placement.state.clock import Clock
from slicewise_placement.state.records import JobRecord, TenantRecord
from slicewise_placement.state.store import Table

HALF_LIFE_S = 86400
ROUNDING_GPUS = 1e-3
_STALE_AFTER_S = 300
_AGED_PER_PASS = 4


class Tenants:
    def __init__(self, records: Table[TenantRecord], clock: Clock, waiting: Waiting) -> None:
        self.records = records
        self._clock = clock
        self._waiting = waiting
        self.have_terms = False
        self.quotas = Quotas()
        self.unfinished: defaultdict[str, int] = defaultdict(int)
        self._by_age: SortedList[tuple[float, str]] = SortedList()
        """The tenants that have unfinished jobs, by when their records were last brought up to date."""
        self._index_terms()

    def up_to_now(self, name: str) -> TenantRecord:
        """For changing it. A new tenant gets its record here."""
        now_s, is_active = self._clock.now_s, self.unfinished[name] > 0
        if not (tenant := self.records.get(name)):
            tenant = self.records[name] = TenantRecord(name, now_s)
        elif tenant.updated_s != now_s:
            if is_active:
                self._by_age.remove((tenant.updated_s, name))
            kept = _kept(now_s - tenant.updated_s)
            tenant.lately_gpus = tenant.lately_gpus * kept + tenant.held_gpus * (1 - kept)
            tenant.gpu_s, tenant.updated_s = used_gpu_s(tenant, now_s), now_s
        else:
            is_active = False
        if is_active:
            self._by_age.add((now_s, name))
        self._waiting.reorder(name)
        return tenant

    def age(self) -> None:
        """Shares fade with time. A few are brought up to date before each pass, the stalest first."""
        for updated_s, name in self._by_age[:_AGED_PER_PASS] if len(self._by_age) > 1 else ():
            if updated_s < self._clock.now_s - _STALE_AFTER_S:
                self.up_to_now(name)

    def set_terms(self, name: str, terms: Terms) -> None:
        self.up_to_now(name).terms = terms
        self._index_terms()

    def count_unfinished(self, name: str, change: int) -> None:
        self.unfinished[name] = count = self.unfinished[name] + change
        if count in (0, change) and (tenant := self.records.get(name)):
            (self._by_age.add if count else self._by_age.remove)((tenant.updated_s, name))

    def charge(self, name: str, more_gpus: float) -> None:
        tenant = self.up_to_now(name)
        held_gpus = tenant.held_gpus + more_gpus
        tenant.held_gpus = held_gpus if held_gpus > ROUNDING_GPUS else 0

    def settle(self, job: JobRecord, ran_s: float) -> None:
        """A live attempt pays for the time that it ran, however late the pool heard of its start or end."""
        tenant, live, attempt = self.up_to_now(job.tenant), job.current, job.current.attempt
        if (excess_s := self._clock.now_s - live.placed_s - ran_s) > 0:
            tenant.gpu_s = max(0, tenant.gpu_s - live.gpu_share * excess_s)
            tenant.lately_gpus = max(0, tenant.lately_gpus - live.gpu_share * (1 - _kept(excess_s)))
        # An attempt whose peak was never reported counts on neither side.
        if attempt.peak_mib:
            gpu_s = ran_s * max(1, job.need.gpus)
            tenant.requested_mib_s += gpu_s * (job.spec.need.memory_mib or attempt.place.memory_mib)
            tenant.used_mib_s += gpu_s * attempt.peak_mib

    def _index_terms(self) -> None:
        self.have_terms = any(tenant.terms != Terms() for tenant in self.records.values())
        for name, tenant in self.records.items():
            self.quotas.set_quota(name, tenant.terms.quota_gpus)


def used_gpu_s(tenant: TenantRecord, now_s: float) -> float:
    return tenant.gpu_s + tenant.held_gpus * (now_s - tenant.updated_s)


def share(tenant: TenantRecord) -> float:
    return (tenant.held_gpus + tenant.lately_gpus) / tenant.terms.weight


def _kept(after_s: float) -> float:
    return math.exp2(-after_s / HALF_LIFE_S)
