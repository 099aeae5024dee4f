"""What a pool's metrics and log say, against a pool whose history is known."""

import json

from slicewise.service.log_lines import as_json, as_text
from slicewise_placement.shell import metrics
from slicewise_placement.shell.metrics import PoolMetrics
from slicewise_placement.shell.steps import StepFinder
from tests.services.placement.rig import Rig


class Watched:
    def __init__(self, rig):
        self.rig, self.follower, self.metrics = (
            rig,
            StepFinder(rig.core.store.jobs, rig.core.store.meta),
            PoolMetrics("default"),
        )
        self.metrics.core = rig.core

    def commit(self):
        """As if every job had been touched, which must count none twice."""
        self.metrics.committed(steps := self.follower.steps(list(self.rig.core.store.jobs)), 0.01)
        return [(key.rpartition("/")[2], state) for key, state, _, _ in steps.states]

    def __call__(self, name):
        """The values that are not zero, by their last label."""
        samples = (sample for family in self.metrics.collect() for sample in family.samples)
        return {
            [*s.labels.values()][-1]: s.value for s in samples if s.name == f"slicewise_{name}" and s.value
        }


def test_jobs_waits_and_restarts_are_counted_once():
    watched = Watched(rig := Rig())
    rig.submit("first", gpus=1, tenant="ann")
    rig.submit("second", memory="1GiB", tenant="bob")
    assert watched.commit() == [("first", "running"), ("second", "queued")]
    rig.wait(20)
    assert watched("jobs") == {"running": 1, "queued": 1}
    assert watched("longest_wait_seconds") == {"default": 20}
    assert (watched("tenant_gpus"), watched("tenant_gpu_seconds_total")) == ({"ann": 1}, {"ann": 20})
    rig.exit("first")
    assert watched.commit() == [("first", "succeeded"), ("second", "running")]
    rig.exit("second", "oom")
    assert watched.commit() == [("second", "running")]
    assert watched.commit() == []
    assert (watched("queue_wait_seconds_count"), watched("queue_wait_seconds_sum")) == (
        {"default": 2},
        {"default": 20},
    )
    assert (watched("restarts_total"), watched("jobs_ended_total")) == ({"oom": 1}, {"succeeded": 1})

    rig.take_over()
    watched = Watched(rig)
    rig.exit("second", "failed")
    assert watched.commit() == [("second", "failed")]
    assert (watched("restarts_total"), watched("queue_wait_seconds_count")) == ({}, {})


def test_waits_and_failures_are_counted_by_their_codes():
    watched = Watched(rig := Rig())
    rig.submit("first", gpus=1)
    rig.submit("held", hold=True)
    rig.submit("later", after=["first"])
    assert watched("queued_jobs") == {"held": 1, "dependency": 1}
    rig.exit("first", "failed")
    watched.commit()
    assert watched("job_failures_total") == {rig.job("first").reason_code: 1}


def test_hardware_is_counted_by_state():
    watched = Watched(rig := Rig("3x2xA100-40GB"))
    rig.request(type="drain", node="node-2")
    rig.submit("a", profile="1g.5gb", labels={"node": "node-0"})
    rig.nodes["node-1"].reachable = False
    rig.wait(60)
    assert watched("nodes") == {"ready": 1, "lost": 1, "drained": 1}
    assert watched("gpus") == {"busy": 1, "idle": 1, "unreachable": 2, "drained": 2}
    assert watched("slices")["busy"] == 1
    assert watched("gpu_memory_bytes")["held"] == rig.job("a").history[0].place.memory_mib * 2**20


def test_tenants_past_the_limit_share_one_series(monkeypatch):
    monkeypatch.setattr(metrics, "MAX_TENANT_SERIES", 2)
    watched = Watched(rig := Rig())
    for tenant in "abcde":
        rig.submit(tenant, tenant=tenant, gpus=1)
    assert watched("tenant_jobs") == {"a": 1, "b": 1, "(other)": 3}


def test_users_words_stay_inside_one_log_line():
    entry = {"event": "failed", "job": "a/b/c", "reason": "x\n2030-01-01 [error] \x1b[2J", "path": "\udcff"}
    line = as_text(None, "info", dict(entry))
    assert line.isprintable() and " job=a/b/c reason='x\\n2030" in line
    assert json.loads(as_json(None, "info", dict(entry)))["job"] == "a/b/c"
