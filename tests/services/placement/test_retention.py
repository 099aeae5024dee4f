"""The limits that keep a pool's memory flat."""

import pytest

from slicewise import BadInput
from slicewise.events.inbox import Admitted
from slicewise_placement.state import changelog
from tests.services.placement.rig import Rig


def run(rig, name, **fields):
    rig.now_s += 1
    rig.submit(name, **fields)
    rig.exit(name, peak_mib=1000)


def test_nothing_grows_with_the_jobs_that_have_run():
    rig = Rig(keep_finished=10)
    sizes = []
    for number in range(150):
        run(rig, f"j{number}", workload=f"w{number}", time_limit="1000h")
        rig.cancel(f"unknown-{number}")
        sizes.append((len(rig.stored), len(rig.core.clock.deadlines)))
    assert all(max(column[100:]) <= max(column[20:50]) for column in zip(*sizes, strict=True))
    assert set(rig.states()) == {f"j{number}" for number in range(140, 150)}


def test_one_tenants_flood_leaves_anothers_history_and_all_unfinished_jobs():
    rig = Rig(keep_finished=10)
    run(rig, "early", tenant="calm")
    rig.submit("held", tenant="busy", hold=True)
    for number in range(30):
        run(rig, f"j{number}", tenant="busy")
    assert {"early", "held", "j29"} <= set(rig.states())
    assert len(rig.states()) == 11


def test_a_forgotten_job_is_not_run_again_by_a_redelivery_even_after_a_takeover():
    rig = Rig(keep_finished=2)
    for number in range(6):
        run(rig, f"j{number}")
    rig.take_over()
    rig.wire += [event for event in rig.delivered if isinstance(event, Admitted)]
    rig.settle()
    assert len(rig.launches) == 6
    assert [rejected.origin for rejected in rig.rejected] == [f"requests:0:{n}" for n in (1, 2, 3, 4)]


def test_a_requests_topic_that_was_made_again_is_not_taken_for_a_redelivery():
    rig = Rig(keep_finished=2)
    for number in range(6):
        run(rig, f"j{number}")
    rig.requests = 0
    run(rig, "new")
    assert rig.job("new").state == "succeeded"


def test_a_tenant_past_its_limit_is_refused_and_no_other():
    rig = Rig(max_queued=2)
    for name in "abc":
        rig.submit(name, gpus=1)
    rig.submit("other", gpus=1, tenant="guest")
    assert rig.states() == {"a": "running", "b": "queued", "c": "rejected", "other": "queued"}
    assert rig.job("c").reason_code == "queue-full"
    rig.take_over()
    rig.submit("c", gpus=1)
    assert rig.job("c").state == "rejected"
    rig.cancel("b")
    rig.submit("c", gpus=1)
    assert rig.job("c").state == "queued"


def test_an_array_is_taken_whole_or_not_at_all():
    rig = Rig(max_queued=4)
    rig.submit("one", hold=True)
    rig.submit("long", array=4, hold=True)
    rig.submit("short", array=3, hold=True)
    assert [name for name, state in rig.states().items() if state == "queued"] == [
        "one",
        *(f"short.{index}" for index in range(3)),
    ]


def test_a_tenants_account_sets_requested_memory_against_used():
    rig = Rig(node_timeout_s=None)
    rig.submit("job", memory="16GiB")
    rig.now_s += 1800
    rig.exit("job", peak_mib=4096)
    tenant = rig.core.views.tenant(rig.core.store.tenants["default"])
    assert (tenant.requested_gib_hours, tenant.used_gib_hours) == (8, 2)


def test_a_standby_that_decodes_as_it_goes_restores_the_same_pool():
    rig, replica, before = Rig(keep_finished=3), changelog.Replica(), {}
    replica.put("job/damaged", b"{")
    for number in range(8):
        run(rig, f"j{number}")
        for key in before | rig.stored:
            replica.put(key, rig.stored.get(key))
        before = dict(rig.stored)
        replica.decode(most=number * 3)
    replica.put("job/damaged", None)
    jobs = replica.load("default", "unused").jobs
    assert {key: rig.core.views.job(job) for key, job in jobs.items()} == {
        key: rig.core.views.job(job) for key, job in rig.core.store.jobs.items()
    }


def test_a_damaged_record_does_not_stop_a_standby_but_does_stop_its_takeover():
    replica = changelog.Replica({"job/damaged": b"{"})
    assert not replica.decode(most=10)
    with pytest.raises(BadInput, match="damaged at the key job/damaged"):
        replica.load("default", "unused")
