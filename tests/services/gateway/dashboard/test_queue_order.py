"""The order that clients show, against the one that placement's core would give."""

import random

import pytest

from slicewise.queue_order import Queue
from tests.services.placement.rig import Rig


@pytest.mark.parametrize("order", ["default", "fifo", "las"])
@pytest.mark.parametrize("seed", range(3))
def test_positions_are_placements_own(order, seed):
    rig, choose = Rig.early("3xV100-32GB", order=order, min_run_s=9), random.Random(seed).choice
    rig.terms("c", quota_gpus=1 + seed)
    for number, tenant in enumerate("aac"):
        rig.submit(f"running-{number}", tenant=tenant, gpus=1)
    for number in range(30):
        fields = {"priority": choose([0, 0, -1, -5]), "time_limit": choose(["1h", "9h"])}
        rig.submit(f"waiting-{number}", tenant=choose("abc"), gpus=choose([1, 1, 2]), **fields)
    rig.submit("held", hold=True, gpus=1)
    core, queue = rig.core, Queue()
    for key, job in core.store.jobs.items():
        queue.put(key, core.views.job(job))
    published = {f"default/{name}": core.views.tenant(tenant) for name, tenant in core.store.tenants.items()}
    own = sorted((core.waiting.ahead_of(job, core.limits.turn, 0)[0] + 1, job.key) for job in core.waiting)
    assert len(own) == 30
    assert list(queue.in_order(published)) == [*own, (None, "default/default/held")]
