"""Figures against values worked out by hand. An A100-40GB idles at 55 W, and draws up to 345 W more."""

import pytest

from slicewise.events.base import Place
from slicewise.gpu.cluster import parse_cluster
from slicewise_sim.engine.modelled import ModelledAttempt, ModelledJob
from slicewise_sim.readers.workload import read_workload
from slicewise_sim.reports.schedule import Result

CLUSTER = parse_cluster("2x1xA100-40GB")
MODEL = CLUSTER["node-0"][0].model


def job(name, duration_s=100, compute=0, peak_mib=1000, **request):
    return ModelledJob(name, name, 0, request, duration_s, peak_mib, compute=compute)


def attempt(job, profile, start, begin_s, end_s, outcome="succeeded", attempt=1, nodes=("node-0",)):
    shape = MODEL.by_name[profile]
    first, *peers = (
        Place(node, ("uuid",), (0,), MODEL.name, profile, start, shape.memory_mib, shape.compute / 7, True)
        for node in nodes
    )
    return ModelledAttempt(
        job, attempt, first, len(nodes) * shape.size / 8, begin_s, end_s, outcome, tuple(peers)
    )


def result(*attempts, rejected=()):
    jobs = list({s.job.name: s.job for s in attempts}.values())
    return Result([*jobs, *rejected], attempts, {job.name: "full" for job in rejected}, 0, CLUSTER)


def joules(kwh_by_name):
    return {name: kwh * 3.6e6 for name, kwh in kwh_by_name.items()}


def test_neighbours_share_the_idle_draw_by_size_and_an_empty_gpu_belongs_to_nobody():
    a, b = job("a", compute=1, tenant="red"), job("b", compute=0.1, tenant="blue")
    both = result(attempt(a, "3g.20gb", 4, 0, 100), attempt(b, "1g.5gb", 0, 50, 150))
    a_j, b_j = 345 * 3 / 7 * 100 + 55 * (50 + 50 * 4 / 5), 34.5 * 100 + 55 * (50 / 5 + 50)
    assert joules(both.energy_kwh_by_job()) == pytest.approx({"a": a_j, "b": b_j})
    assert joules(both.energy_kwh_by_tenant()) == pytest.approx({"red": a_j, "blue": b_j})
    figures = both.figures()
    assert figures["energy_kwh"] * 3.6e6 == pytest.approx(a_j + b_j + 55 * 150)
    assert figures["empty_energy_kwh"] * 3.6e6 == pytest.approx(55 * 150)
    assert figures["utilisation"] == pytest.approx((4 + 1) * 100 / (16 * 150))
    assert figures["in_use_gpu_hours"] == pytest.approx(150 / 3600)


@pytest.mark.parametrize("compute", [0, 1 / 7])
def test_a_light_job_draws_no_more_on_a_whole_gpu_than_on_a_slice(compute):
    for profile in ("whole", "1g.5gb"):
        alone = result(attempt(job("a", compute=compute), profile, 0, 0, 100))
        assert joules(alone.energy_kwh_by_job()) == pytest.approx({"a": (55 + 345 / 7) * 100})


def test_a_gang_draws_on_every_node():
    gang = result(attempt(job("a", gpus=2), "whole", 0, 0, 100, nodes=("node-0", "node-1")))
    assert joules(gang.energy_kwh_by_job()) == pytest.approx({"a": 2 * 400 * 100})
    assert (gang.figures()["utilisation"], gang.figures()["empty_energy_kwh"]) == (1, 0)


def test_fragmentation_is_averaged_over_time_and_gpus():
    # Slice 6 blocks a 1g.5gb, a 1g.10gb and a 3g.20gb: 1 + 2 + 4. Slice 0 also blocks a 2g and the 4g.
    a = job("a")
    moved = result(
        attempt(a, "1g.5gb", 0, 0, 25, "moved"),
        attempt(a, "1g.5gb", 6, 25, 25, "preempted", attempt=2),
        attempt(a, "1g.5gb", 6, 25, 100, attempt=3),
    ).figures()
    assert moved["fragmentation"] == pytest.approx((13 * 25 + 7 * 75) / 200)
    assert (moved["moves"], moved["preemptions"], moved["restarts"]) == (1, 1, 2)


def test_the_total_wait_counts_the_time_between_attempts():
    a, b = job("a"), job("b")
    figures = result(
        attempt(a, "whole", 0, 40, 140, attempt=2),
        attempt(a, "1g.5gb", 0, 2, 10, "oom"),
        attempt(b, "1g.5gb", 1, 4, 9),
    ).figures()
    assert (figures["mean_wait_s"], figures["mean_total_wait_s"]) == ((2 + 4) / 2, (2 + 30 + 4) / 2)


def test_the_served_share_counts_what_jobs_need_and_not_what_they_got():
    turned_away = [job("b", profile="MIG-3g.20gb"), job("c", 50, gpus=2), job("d", peak_mib=6000)]
    figures = result(attempt(job("a"), "whole", 0, 0, 100), rejected=turned_away).figures()
    assert (figures["acceptance"], figures["served_share"]) == pytest.approx((1 / 4, 1 / (1 + 4 + 8 + 2)))


def test_a_run_in_which_nothing_ran_has_no_averages():
    figures = result(rejected=[job("a")]).figures()
    assert (figures["utilisation"], figures["served_share"], figures["energy_kwh"]) == (None, 0, 0)


def test_the_policy_sees_class_locality_and_leave_to_overflow_but_not_the_access_pattern(tmp_path):
    header = "job,submit_s,duration_s,class,locality_penalty,access,oversubscribe\n"
    (tmp_path / "w.csv").write_text(header + "a,0,1,Compute,1.5,Irregular,yes\nb,0,1,,,,")
    a, b = read_workload(tmp_path / "w.csv", 40192)
    assert a.request == {"job_class": "compute", "locality_penalty": 1.5, "oversubscribe": True}
    assert (a.locality_penalty, a.access) == (1.5, "irregular")
    assert (b.request, b.locality_penalty, b.access) == ({}, 1, "")


def test_a_class_may_be_any_text_but_an_access_pattern_may_not(simulate):
    assert simulate("job,submit_s,duration_s,class\na,0,1,image models (v2)")[0]["succeeded"] == 1
    assert "line 2: unknown access 'regula'" in simulate("job,submit_s,duration_s,access\na,0,1,regula")
