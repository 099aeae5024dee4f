"""A job's own signal and grace, and the changes that only an operator can undo."""

import pytest

from slicewise.events.commands import Stop
from tests.services.placement.rig import Rig

OWN_CHOICE = {"stop_signal": "usr2", "stop_grace": "10m", "checkpoints": True}


def stops(rig):
    return [(event.signal, event.grace_s) for event in rig.delivered if isinstance(event, Stop)]


def test_the_grace_that_a_job_chose_ends_at_its_time_limit():
    rig = Rig()
    rig.submit("job", time_limit="11m", **OWN_CHOICE)
    rig.wait(55, step_s=5)
    assert stops(rig) == []
    rig.wait(5, step_s=5)
    assert stops(rig) == [("SIGUSR2", 600)]


@pytest.mark.parametrize(
    ("request_", "stop"),
    [
        ({"type": "hold", "id": "job"}, ("SIGUSR2", 600)),
        ({"type": "cancel", "id": "job"}, (None, 10)),
        ({"id": "urgent", "command": ["x"], "priority": 1}, ("SIGUSR2", 300)),
    ],
)
def test_its_choice_holds_for_other_stops_but_neither_a_cancel_nor_a_preemption_waits_long(request_, stop):
    rig = Rig(min_run_s=0)
    rig.submit("job", gpus=1, **OWN_CHOICE)
    rig.request(**request_)
    assert stops(rig) == [stop]


def test_a_tenant_can_undo_its_own_changes_but_not_an_operators():
    rig = Rig()
    rig.submit("job", hold=True, array=2)
    rig.request(type="hold", id="job.1")
    rig.request(type="reprioritise", id="job.1", priority=-5)
    rig.take_over()
    rig.request(type="release", id="job", as_tenant=True)
    rig.request(type="reprioritise", id="job", priority=0, as_tenant=True)
    assert (len(rig.rejected), rig.job("job.0").held, rig.job("job.1").priority) == (2, True, -5)
    rig.request(type="release", id="job.0", as_tenant=True)
    rig.request(type="reprioritise", id="job.1", priority=-6, as_tenant=True)
    assert (rig.job("job.0").held, rig.job("job.1").held, rig.job("job.1").priority) == (False, True, -6)
    rig.request(type="release", id="job.1")
    assert not rig.job("job.1").held
