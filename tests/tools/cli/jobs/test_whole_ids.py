"""An id never stands for a job that the user did not mean."""

import json

import pytest

from slicewise import BadInput, Client
from tests.tools.cli.views import job

GENERATED = "2a4e525b2d4e3f12"
CHANGES = [("cancel",), ("hold",), ("release",), ("reprioritise", "--priority", 1)]


@pytest.fixture(autouse=True)
def jobs(bus):
    bus.publish(job("job10"), job(GENERATED), job("theirs", tenant="lab"), job("f" * 16, tenant="lab"))


def test_a_change_takes_whole_ids_and_suggests_near_ones(bus):
    for change in CHANGES:
        for start, whole in ("job1", "job10"), (GENERATED[:8], GENERATED):
            assert whole in bus.refusal(*change, "job10", start, kind=BadInput)
    with Client(bus.address) as client:
        for change in client.cancel, client.cancel_all, client.hold, client.release:
            for name in "job1", GENERATED[:8], "theirs":
                with pytest.raises(BadInput):
                    change(name)
    assert bus.requests() == []


def test_a_dependency_is_a_whole_id(bus):
    for start, whole in ("job1", "job10"), (GENERATED[:8], GENERATED):
        assert whole in bus.refusal("submit", "--after", start, "--", "true", kind=BadInput)
    assert bus.requests() == []


def test_only_a_generated_id_can_be_read_by_its_start(bus):
    for command in "status", "logs", "explain":
        assert "job10" in bus.refusal(command, "job1", kind=BadInput)
        assert GENERATED in bus.refusal(command, "2", kind=BadInput)
    assert [found["id"] for found in json.loads(bus.cli("status", "--json", GENERATED[:8]).out)] == [
        GENERATED
    ]


def test_another_tenants_job_is_changed_only_by_its_tenant_or_a_generated_id(bus):
    for change in CHANGES:
        assert "--tenant lab" in bus.refusal(*change, "theirs", kind=BadInput)
    assert bus.requests() == []
    bus.cli("cancel", "--tenant", "lab", "theirs")
    bus.cli("cancel", "f" * 16)
    assert [(sent.tenant, sent.id) for sent in bus.requests()] == [("lab", "theirs"), ("lab", "f" * 16)]


def test_the_client_waits_for_ids_as_for_jobs(bus):
    bus.publish(job("a", "succeeded"), job("b.0", "failed", array="b"), c := job("c", "cancelled"))
    with Client(bus.address) as client:
        assert [found.id for found in client.wait_all(["a", "b", c])] == ["a", "b.0", "c"]
        assert [found.id for found in client.wait_all(c)] == ["c"]
        assert [found.id for found in client.wait_until(iter(["job10"]), lambda _: True)] == ["job10"]
        for wrong in 7, None, ["a"], "\udcff":
            for method in client.job, client.cancel, client.wait, lambda name: client.wait_all([name]):
                with pytest.raises(BadInput):
                    method(wrong)
