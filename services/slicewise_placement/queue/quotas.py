"""What quotas promise, against what is held by jobs that may not be preempted.

Such a job may pass its tenant's quota only on GPUs that no quota promises, since it would never give
them back. Amounts are whole millionths of a GPU, so that sums do not depend on their order.
"""

from collections import defaultdict

_GPU = 10**6
_ROUNDING = _GPU // 1000


class Quotas:
    def __init__(self) -> None:
        self._quota: dict[str, int] = {}
        self._held: defaultdict[str, int] = defaultdict(int)
        self._quotas_in_all = 0
        self._beyond_quotas = 0
        self._unused_whole_gpus = 0

    def __bool__(self) -> bool:
        return self._quotas_in_all > 0

    def set_quotas(self, gpus: dict[str, float]) -> None:
        self._quota = {tenant: round(_GPU * quota) for tenant, quota in gpus.items() if quota}
        self._quotas_in_all = self._beyond_quotas = self._unused_whole_gpus = 0
        for tenant in self._quota.keys() | self._held.keys():
            self._count(tenant, 1)

    def hold(self, tenant: str, before_gpus: float, gpus: float) -> None:
        """A job that may not be preempted now holds `gpus`."""
        if self._quota:
            self._count(tenant, -1)
        self._held[tenant] += round(_GPU * gpus) - round(_GPU * before_gpus)
        if self._quota:
            self._count(tenant, 1)

    def is_within(self, tenant: str, more_gpus: float) -> bool:
        return _GPU * more_gpus <= self._unused(tenant) + _ROUNDING

    def available_gpus(self, tenant: str, pool_gpus: int) -> float:
        """What the tenant's jobs that may not be preempted can still take."""
        unpromised = max(0, _GPU * pool_gpus - self._quotas_in_all - self._beyond_quotas)
        return (self._unused(tenant) + unpromised + _ROUNDING) / _GPU

    def most_gpus(self, tenant: str, pool_gpus: int) -> float:
        """The same, once all jobs have ended."""
        return (self._quota.get(tenant, 0) + max(0, _GPU * pool_gpus - self._quotas_in_all)) / _GPU

    def whole_gpus_promised(self, besides: str) -> int:
        return self._unused_whole_gpus - self._unused(besides) // _GPU

    def _unused(self, tenant: str) -> int:
        return max(0, self._quota.get(tenant, 0) - self._held[tenant])

    def _count(self, tenant: str, sign: int) -> None:
        quota = self._quota.get(tenant, 0)
        self._quotas_in_all += sign * quota
        self._beyond_quotas += sign * max(0, self._held[tenant] - quota)
        self._unused_whole_gpus += sign * (self._unused(tenant) // _GPU)
