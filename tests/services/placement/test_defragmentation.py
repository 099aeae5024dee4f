import pytest

from tests.services.placement.rig import Rig


def scattered(checkpoints=True, **settings):
    """Two GPUs with one small job each, and a job that waits for a whole one."""
    rig = Rig("2xA100-40GB", restart_s=32, **settings)
    for name, profile in [("a", "1g.5gb"), ("filler", "4g.20gb"), ("filler2", "2g.10gb"), ("b", "2g.10gb")]:
        rig.submit(name, profile=profile, checkpoints=checkpoints)
    rig.exit("filler")
    rig.exit("filler2")
    rig.wait(40, step_s=4)
    rig.submit("large", profile="7g.40gb")
    return rig


def test_the_cheapest_job_moves_once_the_wait_has_paid_for_its_restart():
    rig = scattered()
    # An eighth of a GPU for 32 s is a whole GPU for 4 s.
    rig.wait(3)
    assert rig.stopping() == []
    rig.wait(1)
    assert (rig.stopping(), rig.halt_of("a").checkpoint) == (["a"], True)
    rig.take_over()
    rig.submit("latecomer", profile="4g.20gb", priority=9)
    rig.exit("a")
    assert (rig.gpus_of("large"), rig.gpus_of("a"), rig.job("b").attempts) == ([(0, 0)], [(0, 1)], 1)
    assert (rig.job("a").history[0].cause, rig.record("a").restarts) == ("moved", 0)


@pytest.mark.parametrize("how", [{"checkpoints": False}, {"moves_per_hour": 0}, {"policy": "mfi"}])
def test_nothing_moves_without_checkpoints_a_budget_or_the_default_policy(how):
    rig = scattered(**how)
    rig.wait(300, step_s=5)
    assert (rig.stopping(), rig.job("large").state) == ([], "queued")


def test_nothing_moves_if_it_has_nowhere_to_go():
    rig = Rig(restart_s=1)
    rig.submit("a", profile="1g.5gb", checkpoints=True)
    rig.submit("large", profile="7g.40gb")
    rig.wait(60, step_s=5)
    assert rig.stopping() == []


def test_a_spent_budget_delays_the_next_move():
    rig = scattered(moves_per_hour=1, node_timeout_s=None)
    rig.wait(4)
    rig.obey_halts()
    rig.submit("fill", profile="4g.20gb")
    rig.exit("large")
    rig.submit("c", profile="1g.5gb", checkpoints=True)
    rig.exit("fill")
    rig.exit("a")
    rig.submit("second", profile="7g.40gb")
    rig.wait(3500, step_s=500)
    assert (rig.stopping(), rig.job("second").state) == ([], "queued")
    rig.wait(200, step_s=100)
    assert rig.stopping() == ["c"]


def test_a_cancelled_job_gives_up_the_place_that_was_cleared_for_it():
    rig = scattered()
    rig.wait(4)
    rig.cancel("large")
    rig.exit("a")
    rig.submit("next", profile="7g.40gb")
    assert (rig.job("next").state, rig.core.store.tenants["default"].held_gpus) == ("running", 1.375)
