"""What each tenant holds and has used."""

import heapq
import math
from collections import defaultdict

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
        self._by_age: list[tuple[float, str]] = []
        """A heap of when tenants' records were last brought up to date. An entry may be too early."""
        self._aging: set[str] = set()
        self._index_terms()

    def up_to_now(self, name: str) -> TenantRecord:
        """For changing it. A new tenant gets its record here."""
        now_s = self._clock.now_s
        if not (tenant := self.records.get(name)):
            tenant = self.records[name] = TenantRecord(name, now_s)
            self._start_aging(name)
        elif passed_s := now_s - tenant.updated_s:
            kept = _kept(passed_s)
            tenant.lately_gpus = tenant.lately_gpus * kept + tenant.held_gpus * (1 - kept)
            tenant.gpu_s += tenant.held_gpus * passed_s
            tenant.updated_s = now_s
        self._waiting.reorder(name)
        return tenant

    def age(self) -> None:
        """Shares fade with time. A few are brought up to date before each pass, the stalest first."""
        heap, left, stale_s = self._by_age, _AGED_PER_PASS, self._clock.now_s - _STALE_AFTER_S
        while len(self.records) > 1 and left and heap and heap[0][0] < stale_s:
            updated_s, name = heapq.heappop(heap)
            self._aging.remove(name)
            if self.unfinished[name]:
                if updated_s == self.records[name].updated_s:
                    self.up_to_now(name)
                    left -= 1
                self._start_aging(name)

    def set_terms(self, name: str, terms: Terms) -> None:
        self.up_to_now(name).terms = terms
        self._index_terms()

    def count_unfinished(self, name: str, change: int) -> None:
        self.unfinished[name] += change
        if name not in self._aging and name in self.records:
            self._start_aging(name)

    def charge(self, name: str, more_gpus: float) -> None:
        tenant = self.up_to_now(name)
        held_gpus = tenant.held_gpus + more_gpus
        tenant.held_gpus = held_gpus if held_gpus > ROUNDING_GPUS else 0

    def settle(self, job: JobRecord, ran_s: float) -> None:
        """A live attempt pays for the time that it ran, however late the pool heard of its start or end."""
        tenant, live = self.up_to_now(job.tenant), job.current
        if (excess_s := self._clock.now_s - live.placed_s - ran_s) > 0:
            tenant.gpu_s = max(0, tenant.gpu_s - live.gpu_share * excess_s)
            tenant.lately_gpus = max(0, tenant.lately_gpus - live.gpu_share * (1 - _kept(excess_s)))
        # An attempt whose peak was never reported counts on neither side.
        if (attempt := live.attempt).peak_mib:
            gpu_s = ran_s * max(1, job.need.gpus)
            tenant.requested_mib_s += gpu_s * (job.spec.need.memory_mib or attempt.place.memory_mib)
            tenant.used_mib_s += gpu_s * attempt.peak_mib

    def _start_aging(self, name: str) -> None:
        self._aging.add(name)
        heapq.heappush(self._by_age, (self.records[name].updated_s, name))

    def _index_terms(self) -> None:
        self.have_terms = any(tenant.terms != Terms() for tenant in self.records.values())
        self.quotas.set_quotas({name: tenant.terms.quota_gpus or 0 for name, tenant in self.records.items()})


def used_gpu_s(tenant: TenantRecord, now_s: float) -> float:
    return tenant.gpu_s + tenant.held_gpus * (now_s - tenant.updated_s)


def share(tenant: TenantRecord) -> float:
    return (tenant.held_gpus + tenant.lately_gpus) / tenant.terms.weight


def _kept(after_s: float) -> float:
    return math.exp2(-after_s / HALF_LIFE_S)
