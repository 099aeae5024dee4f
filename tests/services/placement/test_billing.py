"""A tenant pays for the time that its jobs ran."""

import pytest

from slicewise_placement.queue import tenants
from tests.services.placement.rig import Rig


def billed_s(rig):
    return tenants.used_gpu_s(rig.core.store.tenants["default"], rig.now_s)


def test_a_job_that_ends_while_the_services_are_stopped_pays_until_its_end():
    rig = Rig()
    rig.terms("default", budget_gpu_hours=0.1)
    rig.submit("short", gpus=1)
    rig.submit("next", gpus=1)
    rig.wait(12)
    rig.exit("short", settle=False, peak_mib=1024)
    rig.now_s += 86400
    rig.take_over()
    rig.settle()
    tenant = rig.core.store.tenants["default"]
    assert (billed_s(rig), tenant.used_mib_s) == pytest.approx((12, 12 * 1024))
    assert (tenant.lately_gpus, rig.job("next").state) == (pytest.approx(0, abs=0.001), "running")


def test_a_job_whose_start_and_end_are_both_heard_late_pays_for_its_run():
    rig = Rig()
    rig.submit("job", gpus=1, settle=False)
    while not rig.launches:
        rig.deliver()
    rig.now_s += 12
    rig.exit("job", settle=False)
    rig.now_s += 3600
    rig.settle()
    assert billed_s(rig) == pytest.approx(12)


def test_a_job_on_a_node_that_never_returns_pays_until_the_node_was_lost():
    rig = Rig()
    rig.submit("job", gpus=1)
    rig.nodes["node-0"].reachable = False
    rig.wait(35)
    rig.now_s += 86400
    rig.wait(35)
    assert (rig.job("job").state, billed_s(rig)) == ("failed", pytest.approx(32))


def test_a_job_that_outlives_the_loss_of_its_node_pays_for_all_of_its_run():
    rig = Rig()
    rig.submit("job", gpus=1)
    rig.nodes["node-0"].reachable = False
    rig.wait(50)
    rig.nodes["node-0"].reachable = True
    rig.wait(10)
    rig.exit("job")
    assert billed_s(rig) == pytest.approx(60)
