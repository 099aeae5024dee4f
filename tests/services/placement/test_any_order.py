"""Any mix of requests, faults and takeovers, under every policy and order."""

from hypothesis import given, settings
from hypothesis import strategies as st

from slicewise.events.commands import Start
from slicewise.events.inbox import AttemptEnded
from slicewise_placement.plugins import POLICIES
from tests.services.placement.rig import Rig

SIZES = [
    {},
    {"memory": "8GiB"},
    {"profile": "3g.20gb"},
    {"gpus": 1},
    {"gpus": 2},
    {"memory": "1GiB", "retries": 1},
]
SIZES += [
    {"gpus": 3},
    {"gpus": 2, "locality_penalty": 1.5, "retries": 1},
    {"memory": "11GiB", "oversubscribe": True},
]
EXTRAS = [
    {},
    {"restart": "early"},
    {"tenant": "guest", "host_memory": "30GiB"},
    {"tenant": "third", "restart": "early"},
    {"checkpoints": True},
    {"checkpoints": True, "tenant": "guest"},
    {"priority": 1, "cpus": 5, "restart": "early"},
    {"checkpoints": True, "time_limit": "3s", "job_class": "compute"},
    {"after": ["j1"]},
    {"checkpoints": True, "cpus": 7, "workload": "w"},
]
STEPS = ["submit"] * 5 + ["deliver"] * 5 + ["wait"] * 2 + ["exit", "forecast", "cancel", "repeat", "drop"]
STEPS += ["reincarnate", "hold", "terms", "profile", "activity", "explain", "drain"]


def act(rig, step, number):
    jobs = sorted(rig.states())
    node = rig.nodes[f"node-{number % 2}"]
    running = sorted(node.running())
    match step:
        case "submit":
            rig.submit(f"j{rig.requests}", settle=False, **SIZES[number % len(SIZES)], **EXTRAS[number // 10])
        case "deliver":
            for _ in range(number % 8):
                rig.wire and rig.deliver()
        case "exit" if running:
            outcome = ["succeeded", "failed", "oom"][number % 3]
            node.exit(running[number % len(running)], outcome, exit_code=number % 3, peak_mib=number * 40)
        case "forecast" if jobs and rig.job(name := jobs[number % len(jobs)]).history:
            rig.forecast(name, 5000 + 400 * number)
        case "cancel" if jobs:
            rig.cancel(jobs[number % len(jobs)], settle=False)
        case "repeat" if rig.delivered:
            rig.wire.append(rig.delivered[-1 - number % len(rig.delivered)])
        case "drop" if rig.wire and isinstance(rig.wire[0], Start | AttemptEnded):
            rig.wire.popleft()
        case "reincarnate":
            node.reincarnate()
        case "hold" if jobs:
            rig.request(type=["hold", "release"][number % 2], id=jobs[number % len(jobs)])
        case "terms":
            rig.terms("default", quota_gpus=number % 4 or None)
        case "profile":
            rig.profile({(number % 2, number // 2 % 2): 1 + number % 3})
        case "activity" if jobs and rig.job(name := jobs[number % len(jobs)]).history:
            rig.activity(
                name, steps_per_s=1 + number % 5, used_mib=number * 200, clocks=(0.3 + number / 150,)
            )
        case "explain" if jobs:
            rig.standing(jobs[number % len(jobs)])
        case "drain" if number % 2:
            rig.request(type="drain", node=f"node-{number // 2 % 2}", evict=number > 50)
        case "drain":
            rig.request(type="resume", node=f"node-{number // 2 % 2}")
        case "wait":
            rig.wait(1)


def drain(rig):
    rig.terms("default")
    for name in rig.nodes:
        rig.request(type="resume", node=name)
    for name in rig.states():
        rig.request(type="release", id=name)
    for _ in range(100):
        rig.wait(4, step_s=4)
        for node in rig.nodes.values():
            for key in node.running():
                node.exit(key, node.halts[key].outcome if key in node.halts else "succeeded")
        if all(job.finished for job in rig.core.store.jobs.values()):
            return


@settings(max_examples=40)
@given(
    st.sampled_from([*POLICIES, *["default"] * 12]),
    st.sampled_from(["default", "default", "fifo", "las"]),
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 99)), min_size=30, max_size=80),
)
def test_whatever_happens_every_job_ends_nothing_leaks_and_takeovers_change_nothing(policy, order, steps):
    steady, restored = (Rig("2x2xA100-40GB", policy=policy, order=order, min_run_s=1) for _ in range(2))
    for step, number in steps:
        restored.take_over()
        for rig in (steady, restored):
            act(rig, step, number)
    assert restored.stored == steady.stored

    drain(steady)
    steady.settle()
    core = steady.core
    assert all(job.finished for job in core.store.jobs.values())
    assert not any(gpu.allocated for gpu in core.cluster.gpus.values())
    assert not (core.cluster.allocations or core.index.dependencies.dependents)
    assert not any(tenant.held_gpus for tenant in core.store.tenants.values())
    attempts = [(start.attempt.key, start.attempt.member) for start in steady.launches]
    assert len(attempts) == len(set(attempts))
    alone = [(start.attempt.job, start.attempt.number) for start in steady.launches if not start.gang]
    assert len(alone) == len(set(alone))
