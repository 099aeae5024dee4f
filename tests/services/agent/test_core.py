from dataclasses import replace

import pytest

from slicewise.events import commands
from slicewise.events.base import AttemptRef, Place
from slicewise.events.inbox import AttemptEnded, GpuChanged, Heartbeat
from slicewise.events.telemetry import Sample
from slicewise.gpu.catalogue import CATALOGUE
from slicewise.gpu.device import GpuState, SliceState
from slicewise.gpu.emulated import EmulatedGpu
from slicewise.gpu.geometry import Slice
from slicewise.gpu.mps.profiles import in_eighths
from slicewise_agent.core import AgentCore, instructions
from slicewise_agent.node.gpu_actions import observe, repartition

A100 = CATALOGUE["A100-40GB"]
ME = instructions.Identity("default", "n", "journal", 5)
FIRST, SECOND, THIRD = (Slice("1g.5gb", start) for start in range(3))


def seen(*slices, pids=()):
    return instructions.GpuSeen(
        "gpu", 0, False, GpuState(A100.model, tuple(SliceState(s, f"MIG-{s}", pids) for s in slices))
    )


def header(sequence, incarnation=5):
    return {"pool": "default", "node": "n", "incarnation": incarnation, "sequence": sequence}


def ref(slice_):
    return AttemptRef(f"key-{slice_.start}", "default/default/job", 1)


def start(sequence, slice_=FIRST, **options):
    place = Place("n", ("gpu",), (0,), "A100-40GB", *slice_, 4864, 1 / 7, False)
    return commands.Start(
        **header(sequence, **options), attempt=ref(slice_), place=place, command=("a",), env={}
    )


def cut(sequence, *layout):
    return commands.Repartition(**header(sequence), gpu="gpu", layout=layout)


def kinds(outputs):
    return [type(output) for output in outputs]


@pytest.fixture
def running():
    core = AgentCore(ME, [seen(FIRST)])
    core.handle(start(1), 0)
    core.handle(instructions.Launched("key-0", 0), 0)
    return core


def test_only_its_own_incarnations_commands_are_obeyed_in_sequence_and_once():
    core = AgentCore(ME, [seen(FIRST, SECOND)])
    assert core.handle(start(1, incarnation=4), 0) == []
    assert kinds(core.handle(start(1), 0)) == [instructions.Launch]
    assert core.handle(start(1), 0) == []
    assert kinds(core.handle(start(3, SECOND), 0)) == [instructions.Reincarnate]


def test_a_start_waits_for_its_slice_and_waiting_repartitions_collapse_into_the_last():
    core = AgentCore(ME, [seen()])
    everything = [
        cut(1, FIRST),
        start(2),
        cut(3, FIRST, SECOND),
        start(4, SECOND),
        cut(5, FIRST, SECOND, THIRD),
    ]
    assert [kinds(core.handle(command, 0)) for command in everything] == [
        [instructions.ApplyLayout],
        [],
        [],
        [],
        [],
    ]
    outputs = core.handle(instructions.Repartitioned(seen(FIRST)), 1)
    assert kinds(outputs) == [GpuChanged, instructions.Launch, instructions.ApplyLayout]
    assert outputs[-1] == instructions.ApplyLayout("gpu", (FIRST, SECOND, THIRD), frozenset({FIRST}))
    assert kinds(core.handle(instructions.Repartitioned(seen(FIRST, SECOND, THIRD)), 2)) == [
        GpuChanged,
        instructions.Launch,
    ]


def test_a_job_that_the_driver_cannot_see_yet_keeps_its_slice():
    gpu = EmulatedGpu(A100, "n", 0)
    gpu.create(FIRST)
    done = repartition(gpu, instructions.ApplyLayout(gpu.uuid, (SECOND,), frozenset({FIRST})), ME)
    assert (done.error, [found.slice for found in gpu.inspect().slices]) == (
        "a job runs on 1g.5gb@0",
        [FIRST],
    )


@pytest.mark.parametrize(
    ("identity", "gpu", "reason"),
    [
        (ME, seen(FIRST, pids=(99,)), "another program is using 1g.5gb@0"),
        (replace(ME, observe_only=True), seen(FIRST), "the agent only observes"),
        (ME, instructions.GpuSeen("gpu", 0, False, None, "it is lost"), "it is lost"),
    ],
)
def test_a_start_is_refused_where_it_must_not_run(identity, gpu, reason):
    [ended] = AgentCore(identity, [gpu]).handle(start(1), 0)
    assert (ended.outcome, ended.reason) == ("unplaced", reason)


def test_a_jobs_last_process_is_not_taken_for_a_strangers(running):
    running.handle(instructions.Exited("key-0", "succeeded", "", 1), 1)
    assert running.handle(seen(FIRST, pids=(7,)), 2) == []
    assert running.handle(seen(FIRST, pids=(7,)), 4)[0].gpu.taken == (FIRST,)


def test_an_exit_is_repeated_until_it_is_acknowledged(running):
    running.handle(instructions.Exited("key-0", "succeeded", "", 1), 1)
    assert kinds(running.handle(instructions.HeartbeatDue(), 40)) == [AttemptEnded, Heartbeat]
    assert running.handle(commands.Acknowledge(**header(2), attempt=ref(FIRST)), 41) == [
        instructions.Forget("key-0")
    ]
    assert kinds(running.handle(instructions.HeartbeatDue(), 100)) == [Heartbeat]


def test_a_steady_job_is_reported_every_ten_seconds_and_a_change_at_once(running):
    used_mib = dict.fromkeys(range(55, 90), 1000) | {85: 2000}
    sent = [
        t
        for t, mib in used_mib.items()
        if kinds(running.handle(instructions.Measured("key-0", mib), t)) == [Sample]
    ]
    assert sent == [55, 56, 57, 58, 59, 69, 79, 85, 86]


def test_a_slice_stays_ours_when_an_earlier_attempt_on_it_is_found_ended():
    earlier = instructions.Assignment(ref(FIRST), start(1).place, ("device",))
    core = AgentCore(ME, [seen(FIRST, pids=(7,))], [earlier, replace(earlier, attempt=ref(SECOND))])
    core.handle(instructions.Exited("key-0", "succeeded", "", 1), 1)
    assert [core.handle(seen(FIRST, pids=(7,)), now_s) for now_s in (2, 4)] == [[], []]


def test_a_gpus_links_and_its_freedom_to_switch_are_reported():
    gpus = [EmulatedGpu(in_eighths(CATALOGUE["V100-32GB"]), "n", 0, links=[1]), EmulatedGpu(A100, "n", 1)]
    reports = AgentCore(ME, map(observe, gpus)).inventory().gpus
    assert [(report.links, report.may_switch_mig) for report in reports] == [((1,), True), ((), False)]
