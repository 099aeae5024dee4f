import pytest

from slicewise.events.commands import Start
from slicewise.gpu.device import GpuError
from tests.services.placement.rig import Rig


def free_gpus(rig):
    return sum(not gpu.mask for gpu in rig.core.cluster.gpus.values())


def test_a_gang_across_nodes_gets_one_meeting_point_and_undivided_gpus():
    rig = Rig("2x4xA100-40GB")
    rig.submit("gang", gpus=6)
    assert [(s.node, s.attempt.member, len(s.place.gpus), s.place.profile) for s in rig.launches] == [
        ("node-0", 0, 4, "whole"),
        ("node-1", 1, 2, "whole"),
    ]
    [gang] = {start.gang for start in rig.launches}
    assert (gang.gpus_by_member, gang.address, rig.job("gang").attempts) == ((4, 2), "node-0", 1)


@pytest.mark.parametrize(("penalty", "state"), [({}, "queued"), ({"locality_penalty": 1.2}, "running")])
def test_a_gang_that_one_node_could_hold_spans_only_if_it_says_that_it_can(penalty, state):
    rig = Rig("2x2xV100-32GB")
    rig.submit("a", gpus=1, labels={"node": "node-0"})
    rig.submit("b", gpus=1, labels={"node": "node-1"})
    rig.submit("gang", gpus=2, **penalty)
    assert rig.job("gang").state == state


def test_of_two_gangs_one_gets_all_and_the_other_holds_nothing():
    rig = Rig("2x4xV100-32GB")
    for name in ("first", "second"):
        rig.submit(name, gpus=8, settle=False)
    rig.settle()
    assert (rig.states(), len(rig.launches)) == ({"first": "running", "second": "queued"}, 2)
    rig.exit("first", member=0)
    assert (rig.states(), free_gpus(rig)) == ({"first": "running", "second": "queued"}, 4)
    rig.exit("first", member=1)
    assert rig.states() == {"first": "succeeded", "second": "running"}


def test_no_member_starts_if_one_node_cannot_leave_mig_mode(monkeypatch):
    def refuse(enabled):
        raise GpuError("it needs a reset")

    rig = Rig("2x1xA100-40GB")
    monkeypatch.setattr(next(iter(rig.nodes["node-1"].gpus.values())), "set_mig", refuse)
    rig.submit("gang", gpus=2)
    assert not any(isinstance(event, Start) for event in rig.delivered)
    assert (rig.job("gang").state, free_gpus(rig)) == ("queued", 2)


def test_one_members_failure_stops_all_and_decides_the_exit_status():
    rig = Rig("3x1xV100-32GB")
    rig.submit("gang", gpus=3, checkpoints=True)
    rig.exit("gang", "failed", member=1, exit_code=7, energy_j=10)
    rig.take_over()
    assert [bool(node.halts) for node in rig.nodes.values()] == [True, False, True]
    assert not rig.halt_of("gang").checkpoint
    for member in (0, 2):
        rig.exit("gang", member=member, exit_code=143, energy_j=10)
    job = rig.job("gang")
    assert (job.state, job.exit_code, job.reason_fields["node"], free_gpus(rig)) == ("failed", 7, "node-1", 3)
    assert job.energy_j == rig.core.store.tenants["default"].energy_j == 30


def test_a_gang_that_loses_a_node_is_retried_elsewhere_and_the_leftover_is_stopped():
    rig = Rig("3x1xV100-32GB")
    rig.submit("gang", gpus=2, retries=1)
    rig.nodes["node-1"].reachable = False
    rig.wait(35)
    rig.obey_halts()
    assert rig.gpus_of("gang") == [(0, 0), (2, 0)]
    rig.nodes["node-1"].reachable = True
    rig.wait(2)
    rig.obey_halts()
    assert (rig.job("gang").state, free_gpus(rig)) == ("running", 1)


def test_a_cancel_whose_exit_report_is_lost_still_frees_the_gpus_and_the_quota():
    rig = Rig("2x4xV100-32GB")
    rig.terms("default", limit_gpus=8)
    rig.submit("first", gpus=8)
    rig.submit("second", gpus=8)
    rig.cancel("first")
    rig.exit("first", settle=False)
    rig.wire.clear()
    rig.wait(2)
    assert rig.states() == {"first": "cancelled", "second": "running"}


def test_nvlink_neighbours_are_preferred():
    rig = Rig(None)
    rig.add_nodes("4xV100-32GB", links={0: (3,), 3: (0,), 1: (2,), 2: (1,)})
    rig.submit("a", gpus=2)
    rig.submit("b", gpus=2)
    assert (rig.gpus_of("a"), rig.gpus_of("b")) == ([(0, 0), (0, 3)], [(0, 1), (0, 2)])


def test_packed_takes_the_fewest_nodes_and_the_tightest_for_the_rest():
    rig = Rig("2xV100-32GB,4xV100-32GB,3xV100-32GB,4xV100-32GB", policy="packed")
    rig.submit("gang", gpus=6)
    rig.submit("three", gpus=3)
    assert [node for node, _ in rig.gpus_of("gang")] == [0, 0, 1, 1, 1, 1]
    assert {node for node, _ in rig.gpus_of("three")} == {2}


def test_random_follows_its_seed():
    def drawn(seed):
        rig = Rig("4x4xV100-32GB", policy="random", seed=seed)
        rig.submit("gang", gpus=4, locality_penalty=1)
        return rig.gpus_of("gang")

    assert drawn(1) == drawn(1) != drawn(2)


def test_cpus_and_host_memory_are_counted_for_each_gpu():
    rig = Rig("2x4xV100-32GB")
    rig.submit("gang", gpus=4, cpus=8)
    rig.submit("hungry", gpus=1, cpus=1)
    rig.submit("modest", gpus=1, host_memory="60GiB")
    assert [node for node, _ in rig.gpus_of("gang")] == [0, 0, 1, 1]
    assert (rig.job("hungry").state, rig.job("modest").state) == ("queued", "running")
    assert rig.standing("hungry").code == "host-resources"
    rig.take_over()
    rig.exit("gang")
    assert rig.job("hungry").state == "running"


def test_labels_choose_the_node():
    rig = Rig()
    rig.add_nodes("1xA100-40GB", labels={"rack": "b"})
    rig.submit("a", labels={"rack": "b"})
    assert rig.gpus_of("a") == [(1, 0)]


@pytest.mark.parametrize(
    ("request_", "code"),
    [
        ({"gpus": 5}, "too-many-gpus"),
        ({"cpus": 17}, "too-many-cpus"),
        ({"host_memory": "1TiB"}, "too-much-host-memory"),
        ({"labels": {"node": "node-7"}}, "no-such-label"),
        ({"gpus": 4, "cpus": 9}, "no-suitable-node"),
    ],
)
def test_what_no_nodes_could_give_is_rejected_with_the_cause(request_, code):
    rig = Rig("2x2xV100-32GB")
    rig.submit("a", **request_)
    assert (rig.job("a").state, rig.job("a").reason_code) == ("rejected", code)


def test_agents_of_an_older_release_get_no_gang_across_nodes():
    rig = Rig(None)
    rig.add_nodes("2x2xV100-32GB", address="")
    rig.submit("gang", gpus=3)
    assert rig.job("gang").state == "rejected"


def test_a_member_that_can_never_start_backs_off_and_then_fails_the_job():
    rig = Rig("2x1xV100-32GB")
    rig.submit("gang", gpus=2)
    while not rig.job("gang").finished:
        if rig.job("gang").state == "running":
            rig.exit("gang", "unplaced", member=1)
            rig.obey_halts()
        rig.wait(1)
    assert (rig.job("gang").reason_code == "cannot-start", len(rig.launches), rig.now_s > 60) == (
        True,
        20,
        True,
    )
