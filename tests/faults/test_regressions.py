"""What the simulation has found, each in its smallest form."""

import pytest

from slicewise.events.inbox import AttemptEnded
from slicewise.gpu.device import GpuError
from slicewise_agent.core import AgentCore, instructions
from tests.services.agent.test_core import FIRST, ME, cut, kinds, seen, start
from tests.services.placement.rig import Rig

HOUR_S = 3600


def test_a_gpus_rest_is_no_longer_for_a_clock_that_is_set_back():
    core = AgentCore(ME, [seen()])
    core.handle(cut(1, FIRST), HOUR_S)
    (changed,) = core.handle(instructions.Repartitioned(seen(), "no room"), HOUR_S)
    assert "no room" in changed.gpu.problem
    assert core.handle(seen(), 0) == []
    (changed,) = core.handle(seen(), 3)
    assert changed.gpu.problem == ""


def test_samples_and_repeated_exits_go_on_when_the_clock_is_set_back():
    core = AgentCore(ME, [seen(FIRST)])
    core.handle(start(1), HOUR_S)
    core.handle(instructions.Launched("key-0", HOUR_S), HOUR_S)
    samples = [core.handle(instructions.Measured("key-0", 100), now_s)[0] for now_s in (HOUR_S + 5, 0, 2)]
    assert [sample.elapsed_s for sample in samples] == [5, 5, 7]
    core.handle(instructions.Exited("key-0", "failed", "it crashed", 2), 2)
    core.handle(instructions.HeartbeatDue(), -HOUR_S)
    assert AttemptEnded in kinds(core.handle(instructions.HeartbeatDue(), 31 - HOUR_S))


def does_not_answer():
    raise GpuError("it does not answer")


@pytest.mark.parametrize("agent_restarts", [False, True])
def test_jobs_wait_for_a_gpu_that_does_not_answer_for_a_while(agent_restarts):
    rig = Rig("2xA100-40GB", switch_mig=False)
    node = rig.nodes["node-0"]
    for gpu in node.gpus.values():
        gpu.set_mig(False)
    rig.wait(1)
    rig.submit("first", gpus=2)
    rig.submit("second", gpus=2)
    rig.exit("first", settle=False)
    rig.check_invariants = lambda: None
    gpu.inspect = does_not_answer
    node.reincarnate() if agent_restarts else node.handle(
        instructions.GpuSeen(gpu.uuid, 1, True, None, "no answer")
    )
    rig.wait(20)
    assert (rig.job("second").state, bool(rig.node().gpus[1].problem)) == ("queued", True)
    del gpu.inspect
    rig.wait(5)
    assert rig.job("second").state == "running"


def held_gpus(rig):
    return rig.core.store.tenants["default"].held_gpus


def test_jobs_that_grow_together_stay_within_their_tenants_limit():
    rig = Rig.early("2xA100-40GB")
    rig.terms("default", limit_gpus=0.75)
    for name in ("a", "b"):
        rig.submit(name, memory="4GiB")
    for name in ("a", "b"):
        rig.forecast(name, 15000)
    assert rig.stopping() == ["a"]
    rig.obey_halts()
    assert (held_gpus(rig), rig.states()) == (0.625, {"a": "running", "b": "running"})


def test_a_secured_place_is_given_up_if_the_limit_no_longer_allows_it():
    rig = Rig.early()
    rig.submit("a", memory="4GiB")
    rig.forecast("a", 15000)
    rig.terms("default", limit_gpus=0.25)
    rig.obey_halts()
    assert (held_gpus(rig), rig.job("a").state, rig.job("a").reason_code == "over-tenant-limit") == (
        0,
        "queued",
        True,
    )


def test_a_job_stops_blaming_a_limit_that_no_longer_bars_it():
    rig = Rig()
    rig.submit("other", tenant="guest", gpus=1)
    rig.terms("default", limit_gpus=0.5)
    rig.submit("a", gpus=1)
    assert rig.job("a").reason_code == "over-tenant-limit"
    rig.terms("default")
    assert rig.job("a").reason_code == "resources"


def test_forgetting_an_arrays_first_job_does_not_drop_the_rest_as_repeats():
    rig = Rig(keep_finished=1)
    rig.submit("a", array=4, memory="1TiB")
    assert (rig.rejected, list(rig.states())) == ([], ["a.3"])


def test_a_forgotten_job_is_still_known_as_a_repeat_after_the_buss_clock_is_set_back():
    rig = Rig(keep_finished=1)
    for name, now_s in [("a", 100), ("b", 50), ("c", 51)]:
        rig.now_s = now_s
        rig.submit(name)
        rig.exit(name)
    rig.wire += [event for event in rig.delivered if event.type == "admitted"]
    rig.settle()
    assert (rig.states(), len(rig.launches)) == ({"c": "succeeded"}, 3)


def test_a_preempted_job_is_not_told_the_id_of_another_tenants():
    rig = Rig.early(min_run_s=0)
    rig.terms("owner", quota_gpus=1)
    rig.submit("borrower", gpus=1, tenant="guest")
    rig.submit("secret-project", gpus=1, tenant="owner")
    assert rig.stopping() == ["borrower"]
    assert "secret-project" not in rig.job("borrower").model_dump_json()
