import sys

import pytest

from benchmarks import optimum
from slicewise.errors import BadInput
from slicewise.events.commands import Repartition
from slicewise.gpu.catalogue import CATALOGUE
from slicewise.gpu.mps.profiles import in_eighths
from slicewise_cli.pools import pool_settings
from slicewise_placement import plugins
from slicewise_placement.baselines.scheme_b import full_layouts
from slicewise_placement.settings import PoolSettings
from tests.services.placement.geometries import INVENTED
from tests.services.placement.rig import Rig


def repartitions(rig):
    return [" ".join(map(str, event.layout)) for event in rig.delivered if isinstance(event, Repartition)]


def submit_all(rig, *profiles):
    names = [f"j{rig.requests + number}" for number in range(len(profiles))]
    for name, profile in zip(names, profiles, strict=True):
        rig.submit(name, profile=profile)
    return names


@pytest.mark.parametrize(
    ("policy", "gpus"),
    [
        ("first-fit", [0, 1, 0, 0]),
        ("round-robin", [0, 1, 2, 0]),
        ("best-fit", [0, 1, 1, 1]),
        ("worst-fit", [0, 1, 2, 0]),
    ],
)
def test_the_baselines_choose_among_legal_places(policy, gpus):
    rig = Rig("3xA100-40GB", policy=policy)
    # The first slice lies at 0, the only start of a 4g.20gb.
    names = submit_all(rig, "1g.5gb", "4g.20gb", "2g.10gb", "1g.5gb")
    assert [rig.gpus_of(name)[0][1] for name in names] == gpus


def test_round_robin_moves_on_even_from_a_gpu_that_is_empty_again():
    rig = Rig("2xA100-40GB", policy="round-robin")
    rig.submit("a", profile="1g.5gb")
    rig.exit("a")
    rig.take_over()
    rig.submit("b", profile="1g.5gb")
    assert rig.gpus_of("b") == [(0, 1)]


@pytest.mark.parametrize("policy", plugins.POLICIES)
def test_every_policy_serves_a_pool_of_every_model_and_an_invented_one(policy):
    entries = [*CATALOGUE.values(), INVENTED, in_eighths(CATALOGUE["L40S-48GB"])]
    rig = Rig(entries, policy=policy)
    sizes_gib = [1, 20, 5, 150, 9, 40, 3, 22] * 2
    for number, size_gib in enumerate(sizes_gib):
        rig.submit(f"j{number}", memory=f"{size_gib}GiB" if size_gib < 150 or policy != "static" else "1GiB")
    for number, entry in enumerate(entries):
        rig.submit(f"on{number}", memory="1GiB", gpu_model=entry.model.name)
    while running := [name for name, state in rig.states().items() if state == "running"]:
        for name in running:
            assert rig.job(name).history[-1].place.memory_mib >= rig.record(name).need.memory_mib
            rig.exit(name)
    assert set(rig.states().values()) == {"succeeded"}
    assert rig.job("on10").history[0].place.model == "Zeta-9"


def test_an_invented_geometry_is_packed_by_its_own_starts():
    rig = Rig([INVENTED])
    names = submit_all(rig, "odd", "half", "tiny", "tiny", "tiny")
    assert [rig.job(name).state for name in names] == ["running"] * 4 + ["queued"]
    rig.submit("by-size", memory="80GiB")
    assert rig.job("by-size").reason_fields["size"] == "a all slice"


def test_static_cuts_its_layout_once_and_takes_the_next_larger_slice():
    rig = Rig(policy="static", layout="3g.20gb,2g.10gb,1g.5gb")
    names = submit_all(rig, "1g.5gb", "1g.5gb", "1g.5gb", "1g.5gb", "7g.40gb")
    assert [rig.job(name).history[0].place.profile for name in names[:3]] == ["1g.5gb", "2g.10gb", "3g.20gb"]
    assert [rig.job(name).state for name in names[3:]] == ["queued", "rejected"]
    assert rig.job(names[4]).reason_code == "not-in-layout"
    assert len(repartitions(rig)) == 1


def test_static_keeps_the_slices_that_it_finds():
    rig = Rig()
    for name in submit_all(rig, "4g.20gb", "3g.20gb"):
        rig.exit(name)
    rig.settings = pool_settings(None, "static", "default", "default")
    rig.take_over()
    rig.submit("small", memory="1GiB")
    assert (rig.job("small").history[0].place.memory_mib, len(repartitions(rig))) == (19968, 2)


@pytest.mark.parametrize(("layout", "cause"), [("4g.20gb,4g.20gb", "does not fit"), ("big", "must list")])
def test_a_bad_layout_is_named(layout, cause):
    with pytest.raises(BadInput, match=cause):
        pool_settings(None, "static", "default", "default", layout=layout)


def test_scheme_a_finishes_one_size_before_it_cuts_for_the_next():
    rig = Rig(policy="scheme-a")
    first, other, *rest = submit_all(rig, "3g.20gb", "2g.10gb", "3g.20gb", "3g.20gb")
    for name in (first, *rest):
        assert (rig.job(name).state, rig.job(other).state) == ("running", "queued")
        rig.exit(name)
    assert repartitions(rig) == ["3g.20gb@0 3g.20gb@4", "2g.10gb@0 2g.10gb@2 2g.10gb@4"]


def test_scheme_a_cuts_evenly_for_a_restart_too():
    rig = Rig.early(policy="scheme-a")
    rig.submit("a", memory="1GiB")
    rig.forecast("a", 15_000)
    rig.exit("a")
    assert repartitions(rig)[-1] == "3g.20gb@0 3g.20gb@4"


def test_scheme_b_reuses_then_merges_then_waits_in_order():
    rig = Rig(policy="scheme-b")
    small = submit_all(rig, "1g.5gb", "1g.5gb")
    rig.exit(small[0])
    [again] = submit_all(rig, "1g.5gb")
    assert (rig.slice_of(again), len(repartitions(rig))) == (rig.slice_of(small[0]), 2)
    large, behind = submit_all(rig, "7g.40gb", "1g.5gb")
    assert rig.job(behind).state == "queued"
    rig.exit(small[1])
    rig.exit(again)
    assert (rig.job(large).state, repartitions(rig)[-1]) == ("running", "7g.40gb@0")


def test_full_layouts_worked_by_hand():
    # Each half of an A30 is one 2g or two 1g; or the whole is one 4g.
    model = CATALOGUE["A30-24GB"].model
    assert [full_layouts(model, mask) for mask in (0b0000, 0b0001, 0b0011, 0b0101, 0b1111)] == [5, 2, 2, 1, 1]


@pytest.mark.parametrize(("wanted", "gpu"), [("7g.40gb", 0), ("4g.20gb", 1)])
def test_the_default_keeps_room_for_what_is_in_demand(wanted, gpu):
    """A 3g.20gb can finish off the first GPU, or take the half of the second that no 4g.20gb could."""
    rig = Rig("2xA100-40GB")
    for number in range(32):
        rig.submit(f"past{number}", profile=wanted, hold=True)
    _, second = submit_all(rig, "3g.20gb", "3g.20gb")
    assert rig.gpus_of(second) == [(0, gpu)]


def test_the_default_fills_one_gpu_before_it_wakes_another():
    rig = Rig("4xA100-40GB")
    assert {rig.gpus_of(name)[0] for name in submit_all(rig, *["1g.5gb"] * 7)} == {(0, 0)}


def test_the_default_comes_near_the_true_optimum_on_small_cases():
    cases = [optimum.case(seed)[:10] for seed in range(12)]
    best = [optimum.optimum(jobs, may_refuse=False) for jobs in cases]
    ours, spreading = (
        [optimum.served(jobs, policy) for jobs in cases] for policy in ("default", "worst-fit")
    )
    assert all(found <= most for found, most in zip(ours, best, strict=True))
    assert sum(ours) > 0.9 * sum(best) > sum(spreading)


OWN_POLICIES = """
from slicewise_placement.policies import Choice, Policy

last = Policy(choose_slice=lambda search: list(search.choices())[-1])
last_gpus = Policy(choose_gpus=lambda search: Choice(search.seats()[-search.count:]))
raising = Policy(choose_slice=lambda search: 1 / 0)
greedy = Policy(choose_slice=lambda search: next(search.choices())._replace(slice=("1g.5gb", 7)))
not_one = 3
"""


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (tmp_path / "own_policies.py").write_text(OWN_POLICIES)
    (info := tmp_path / "own-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: own\nVersion: 1.0\n")
    names = ("last", "last_gpus", "raising", "greedy", "not_one", "absent", "mfi")
    lines = (f"{name} = own_policies:{name}" for name in names)
    (info / "entry_points.txt").write_text("\n".join(["[slicewise.policies]", *lines]))
    monkeypatch.syspath_prepend(tmp_path)
    plugins._installed.cache_clear()
    yield
    plugins._installed.cache_clear()
    sys.modules.pop("own_policies", None)


def test_a_users_policy_is_found_by_its_entry_point(installed):
    rig = Rig("2xA100-40GB", policy="last")
    rig.submit("a", profile="2g.10gb")
    assert (rig.gpus_of("a"), rig.slice_of("a")) == ([(0, 1)], "2g.10gb@4")
    rig = Rig("4xA100-40GB", policy="last_gpus")
    rig.submit("gang", gpus=2)
    assert rig.gpus_of("gang") == [(0, 2), (0, 3)]


@pytest.mark.parametrize(("policy", "fault"), [("raising", "ZeroDivisionError"), ("greedy", "not legal")])
def test_a_fault_in_a_users_policy_costs_no_job(installed, policy, fault):
    rig = Rig(policy=policy)
    rig.submit("a", profile="1g.5gb")
    assert (rig.job("a").state, fault in rig.job("a").decisions[-1].reason) == ("running", True)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("not_one", "must be a"), ("absent", "does not load"), ("lsat", "'last'"), ("mfi", "built-in")],
)
def test_a_policy_that_cannot_be_used_is_named_at_once(installed, name, cause):
    with pytest.raises(BadInput, match=cause):
        plugins.rules_for(PoolSettings(policy=name))


def test_scheme_a_keeps_no_gpu_for_a_job_that_cannot_have_its_turn():
    rig = Rig(policy="scheme-a", order="fifo")
    first, other, _ = submit_all(rig, "4g.20gb", "2g.10gb", "4g.20gb")
    rig.exit(first)
    assert rig.job(other).state == "running"
