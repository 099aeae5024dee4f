"""What each tenant holds and has used, against its terms."""

import math

from slicewise.events.base import Terms
from slicewise.events.inbox import TermsSet
from slicewise.events.status import Attempt
from slicewise_placement.fit import Option
from slicewise_placement.pool import Pool
from slicewise_placement.ranks import Rank
from slicewise_placement.records import JobRecord, TenantRecord
from slicewise_placement.waiting import Turn, TurnOf

HALF_LIFE_S = 86400
_ROUNDING = 1e-3
_STALE_AFTER_S = 300
_AGED_PER_PASS = 4


def account(pool: Pool, name: str) -> TenantRecord:
    """Brought up to now, and marked as changed."""
    now_s = pool.meta.now_s
    if not (tenant := pool.tenants.get(name)):
        tenant = pool.tenants[name] = TenantRecord(name, now_s)
    elif tenant.updated_s != now_s:
        pool.aging.discard((tenant.updated_s, name))
        tenant.gpu_s, tenant.lately_gpus = used_gpu_s(tenant, now_s), _lately_gpus(tenant, now_s)
        tenant.updated_s = now_s
    if pool.unfinished[name] and (now_s, name) not in pool.aging:
        pool.aging.add((now_s, name))
    pool.changes.tenants[name] = None
    pool.waiting.reorder(name)
    return tenant


def age(pool: Pool) -> None:
    """Shares fade with time. A few are brought up to date before each pass, the stalest first."""
    for updated_s, name in pool.aging[:_AGED_PER_PASS] if len(pool.aging) > 1 else ():
        if updated_s < pool.now_s - _STALE_AFTER_S:
            account(pool, name)


def charge(pool: Pool, job: JobRecord, gpu_share: float) -> None:
    """From now on the job holds this much."""
    if gpu_share != job.gpu_share:
        tenant = account(pool, job.tenant)
        if not job.preemptible:
            pool.quotas.hold(job.tenant, job.gpu_share, gpu_share)
        held_gpus = tenant.held_gpus + gpu_share - job.gpu_share
        tenant.held_gpus, job.gpu_share = held_gpus if held_gpus > _ROUNDING else 0, gpu_share
        job.charged_s = pool.now_s if gpu_share else None


def settle(pool: Pool, job: JobRecord, ran_s: float) -> None:
    """An attempt pays for the time that it ran, however late the pool heard of its start or its end."""
    if job.charged_s is not None and (excess_s := pool.now_s - job.charged_s - ran_s) > 0:
        tenant = account(pool, job.tenant)
        tenant.gpu_s = max(0, tenant.gpu_s - job.gpu_share * excess_s)
        tenant.lately_gpus = max(0, tenant.lately_gpus - job.gpu_share * (1 - _kept(excess_s)))
    charge(pool, job, 0)


def count_memory(pool: Pool, job: JobRecord, attempt: Attempt, duration_s: float) -> None:
    """An attempt whose peak was never reported counts on neither side."""
    if attempt.peak_mib:
        tenant, gpu_s = account(pool, job.tenant), duration_s * max(1, job.need.gpus)
        tenant.requested_mib_s += gpu_s * (job.spec.need.memory_mib or attempt.place.memory_mib)
        tenant.used_mib_s += gpu_s * attempt.peak_mib


def set_terms(pool: Pool, event: TermsSet) -> None:
    account(pool, event.tenant).terms = event.terms
    index_terms(pool)
    pool.may_place = True


def index_terms(pool: Pool) -> None:
    pool.has_terms = any(tenant.terms != Terms() for tenant in pool.tenants.values())
    for name, tenant in pool.tenants.items():
        pool.quotas.set_quota(name, tenant.terms.quota_gpus)


def used_gpu_s(tenant: TenantRecord, now_s: float) -> float:
    return tenant.gpu_s + tenant.held_gpus * (now_s - tenant.updated_s)


def within_quota(pool: Pool, job: JobRecord) -> bool:
    """Whether its tenant would still be within its quota with this job running."""
    tenant = pool.tenants.get(job.tenant)
    return bool(tenant and tenant.terms.quota_gpus and _with(pool, tenant, job) <= tenant.terms.quota_gpus)


def borrowed_gpus(pool: Pool, name: str) -> float:
    """A tenant without a quota borrows all that it holds."""
    tenant = pool.tenants[name]
    return max(0, tenant.held_gpus - (tenant.terms.quota_gpus or 0) - _ROUNDING)


def why_barred(pool: Pool, job: JobRecord, gpu_share: float | None = None) -> str:
    """Empty if its tenant's terms let it start. `gpu_share` is of a place in view."""
    if not (tenant := pool.tenants.get(job.tenant)):
        return ""
    terms, name, held_gpus = tenant.terms, tenant.name, _with(pool, tenant, job, gpu_share)
    budget = terms.budget_gpu_hours
    if budget is not None and used_gpu_s(tenant, pool.now_s) >= 3600 * budget:
        return f"tenant {name} has used its budget of {budget:g} GPU hours; an operator can raise it"
    if terms.limit_gpus is not None and held_gpus > terms.limit_gpus:
        alone = _wanted_gpus(pool, job, gpu_share) > terms.limit_gpus
        fix = ", and this job alone needs more; an operator can raise it" if alone else ""
        return f"tenant {name}'s limit on GPUs is {terms.limit_gpus:g}{fix}"
    if pool.quotas and not job.preemptible:
        available_gpus = pool.quotas.available_gpus(name, pool.fleet.usable_gpus)
        if _more_gpus(pool, job, gpu_share) > available_gpus and pool.fit(job.need).options:
            return (
                f"tenant {name} has no quota left, and the other GPUs are taken or promised by quotas; "
                "only a job with restart: early or checkpoints may borrow those"
            )
    return ""


def is_bar(reason: str) -> bool:
    return reason.startswith("tenant ")


def may_take_more_gpus(pool: Pool, job: JobRecord) -> bool:
    """Whether it may go on GPUs that a quota could still get back. A slice there spoils a whole GPU."""
    if job.preemptible or pool.quotas.is_within(job.tenant, _more_gpus(pool, job, None)):
        return True
    return pool.fleet.reclaimable_gpus - max(1, job.need.gpus) >= pool.quotas.whole_gpus_promised(job.tenant)


def most_gpus(pool: Pool, job: JobRecord) -> float:
    """The largest place that its tenant's terms could ever let it have."""
    tenant = pool.tenants.get(job.tenant)
    limit_gpus = tenant.terms.limit_gpus if tenant else None
    most = math.inf if limit_gpus is None else limit_gpus
    if pool.quotas and not job.preemptible:
        return min(most, pool.quotas.most_gpus(job.tenant, len(pool.fleet.seats)))
    return most


def passes_limit(pool: Pool, job: JobRecord, gpu_share: float) -> bool:
    tenant = pool.tenants[job.tenant]
    limit_gpus = tenant.terms.limit_gpus
    return limit_gpus is not None and _with(pool, tenant, job, gpu_share) > limit_gpus


def within_terms(
    pool: Pool, job: JobRecord, options: tuple[Option, ...], *, reclaiming: bool = False
) -> tuple[Option, ...]:
    """Without slices larger than its tenant may take. What it takes back must be within its quota."""
    if not pool.has_terms or job.need.gpus:
        return options
    tenant = pool.tenants[job.tenant]
    quota_gpus = tenant.terms.quota_gpus if reclaiming and within_quota(pool, job) else None

    def allowed(option: Option) -> bool:
        over_quota = quota_gpus is not None and _with(pool, tenant, job, option.gpu_share) > quota_gpus
        return not (over_quota or why_barred(pool, job, option.gpu_share))

    return tuple(filter(allowed, options)) or tuple(filter(allowed, pool.fit(job.need).roomy_options))


def turn_of(pool: Pool) -> TurnOf:
    """Jobs within quota, then priority, then the tenant that has had the least for its weight."""
    meta, known = pool.meta, pool.tenants

    def turn(job: JobRecord, rank: Rank) -> Turn:
        over_quota = not (pool.has_terms and within_quota(pool, job))
        return over_quota, rank[0], job.tenant != meta.reserving_tenant, share(known[job.tenant]), *rank[1:]

    return turn if pool.settings.order == "default" else lambda _, rank: rank


def keep_ahead(pool: Pool, name: str) -> None:
    """The tenant stays ahead of others until its first job starts. Empty for none."""
    if name != pool.meta.reserving_tenant:
        pool.waiting.reorder(pool.meta.reserving_tenant)
        pool.waiting.reorder(name)
        pool.meta.reserving_tenant = name


def share(tenant: TenantRecord) -> float:
    return (tenant.held_gpus + tenant.lately_gpus) / tenant.terms.weight


def _with(pool: Pool, tenant: TenantRecord, job: JobRecord, gpu_share: float | None = None) -> float:
    promised = _promised_gpus(pool, job) if pool.running.leaving else 0
    return tenant.held_gpus + promised + _more_gpus(pool, job, gpu_share)


def _more_gpus(pool: Pool, job: JobRecord, gpu_share: float | None) -> float:
    return _wanted_gpus(pool, job, gpu_share) - job.gpu_share


def _wanted_gpus(pool: Pool, job: JobRecord, gpu_share: float | None) -> float:
    return (pool.fit(job.need).gpu_share if gpu_share is None else gpu_share) - _ROUNDING


def _promised_gpus(pool: Pool, job: JobRecord) -> float:
    """What the tenant's other jobs will add, once they are on the larger places that they stop for."""
    return math.fsum(
        max(0, pool.fleet.gpu_share(other.claim) - other.gpu_share)
        for other in pool.running.leaving
        if other.tenant == job.tenant and other is not job and other.secured and other.live
    )


def _lately_gpus(tenant: TenantRecord, now_s: float) -> float:
    kept = _kept(now_s - tenant.updated_s)
    return tenant.lately_gpus * kept + tenant.held_gpus * (1 - kept)


def _kept(after_s: float) -> float:
    return math.exp2(-after_s / HALF_LIFE_S)
