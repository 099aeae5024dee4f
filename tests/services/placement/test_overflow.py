import pytest

from benchmarks import overflow as benchmark
from slicewise_agent.core.instructions import Measured
from tests.services.placement.rig import Rig

SLIGHTLY_OVER = {"memory": "11GiB", "oversubscribe": True}
"""A 10 GB slice holds 88% of it."""


def crowded(**settings):
    """Only the smaller slice is free, for a long time."""
    rig = Rig.early(**settings)
    rig.submit("left", profile="4g.20gb", time_limit="10h")
    rig.submit("right", profile="1g.5gb", time_limit="10h")
    return rig


def test_with_room_to_spare_it_takes_a_slice_that_holds_it_and_says_why():
    rig = Rig.early()
    rig.submit("a", **SLIGHTLY_OVER)
    reason = rig.job("a").decisions[1].reason
    assert (rig.job("a").history[0].place.memory_mib, "overflowing a" in reason) == (19968, True)


def test_it_overflows_rather_than_wait_long():
    rig = crowded()
    rig.submit("a", **SLIGHTLY_OVER)
    [attempt] = rig.job("a").history
    assert (attempt.place.memory_mib, attempt.limit_mib > 11 * 1024) == (9856, True)
    assert rig.launches[-1].overflow == attempt.overflow
    assert "waiting for a 4g.20gb or 3g.20gb slice ends it in 10.5 h" in rig.job("a").decisions[-1].reason


def test_it_waits_if_room_comes_soon():
    rig = Rig.early()
    rig.submit("left", profile="4g.20gb", time_limit="10s")
    rig.submit("right", profile="1g.5gb", time_limit="10s")
    rig.submit("a", **SLIGHTLY_OVER, access="irregular")
    assert (rig.job("a").state, rig.job("a").reason_code == "avoiding-overflow") == ("queued", True)


def test_host_memory_is_reserved_so_that_the_node_never_swaps():
    rig = Rig.early(None)
    rig.add_nodes("1xA100-40GB", memory_mib=3000)
    for name in "ab":
        rig.submit(name, memory="4GiB", oversubscribe=True)
        rig.take_over()
    assert [bool(rig.job(name).history[0].overflow) for name in "ab"] == [True, False]


def test_a_job_too_large_for_every_gpu_overflows_the_largest():
    rig = Rig.early()
    rig.submit("a", memory="45GiB", oversubscribe=True)
    [attempt] = rig.job("a").history
    assert (attempt.place.memory_mib, attempt.limit_mib >= 45 * 1024) == (40192, True)


def test_one_that_runs_out_there_gets_more_host_memory():
    rig = Rig.early()
    rig.submit("a", gpus=1, oversubscribe=True)
    rig.exit("a", "oom")
    first, second = rig.job("a").history
    assert second.limit_mib > 1.25 * first.limit_mib


@pytest.mark.parametrize(
    ("memory", "host", "code"),
    [
        ("45GiB", {"can_overflow": False}, "overflow-unavailable"),
        ("45GiB", {"memory_mib": 1000}, "no-host-memory-to-overflow"),
        ("200GiB", {"memory_mib": 10**6}, "too-large-to-overflow"),
    ],
)
def test_or_it_is_refused_with_the_cause(memory, host, code):
    rig = Rig.early(None)
    rig.add_nodes("1xA100-40GB", **host)
    rig.submit("a", memory=memory, oversubscribe=True)
    assert (rig.job("a").state, rig.job("a").reason_code) == ("rejected", code)


@pytest.mark.parametrize(("steps_per_s", "stopping", "access"), [(9.9, [], "regular"), (3, ["a"], "sharing")])
def test_a_job_that_thrashes_is_restarted_larger_and_one_that_copes_stays(steps_per_s, stopping, access):
    rig = Rig.early()
    rig.submit("a", memory="9GiB", oversubscribe=True, workload="w")
    rig.wait(60, step_s=5)
    rig.activity("a", steps_per_s=10, used_mib=9000)
    rig.activity("a", steps_per_s=steps_per_s, used_mib=13_000)
    assert (rig.stopping(), rig.core.store.workloads["default/w"].access) == (stopping, access)
    assert "overflow-weighed" in [decision.code for decision in rig.job("a").decisions]
    rig.obey_halts()
    assert rig.job("a").history[-1].place.memory_mib == (19968 if stopping else 9856)


def test_a_job_that_is_nearly_done_keeps_its_work_though_it_thrashes():
    rig = Rig.early(node_timeout_s=None)
    rig.submit("a", memory="9GiB", oversubscribe=True, time_limit="1000s")
    rig.activity("a", steps_per_s=10, used_mib=9000)
    rig.wait(900, step_s=900)
    rig.activity("a", steps_per_s=4, used_mib=13_000)
    assert (rig.stopping(), rig.job("a").reason_code == "overflowing") == ([], True)


def test_choosing_beats_both_fixed_rules(monkeypatch):
    monkeypatch.setattr(benchmark, "JOBS", 80)
    restarting, overflowing, choosing = (
        benchmark.mean_completion_s(True, 0.9, way, 11) for way in benchmark.WAYS
    )
    assert choosing < min(restarting, overflowing)


def test_if_the_node_has_not_the_memory_after_all_the_job_runs_without_overflowing():
    rig = crowded()
    rig.submit("a", **SLIGHTLY_OVER)
    rig.exit("a", "unplaced")
    assert rig.job("a").state == "queued"
    rig.exit("left")
    assert (rig.job("a").state, rig.job("a").history[0].overflow) == ("running", None)


def test_the_agent_reports_what_a_job_holds_even_if_it_reports_no_progress():
    rig = Rig.early()
    rig.submit("a", memory="9GiB", oversubscribe=True, access="irregular", checkpoints=True)
    rig.nodes["node-0"].handle(Measured(rig.job("a").history[0].key, 13_000))
    rig.wait(65, step_s=5)
    assert rig.stopping() == ["a"]
