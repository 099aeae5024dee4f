"""The agent's core, on a GPU with a fatal error."""

from dataclasses import replace

from slicewise.events import commands
from slicewise_agent.core import AgentCore, instructions
from tests.services.agent.test_core import FIRST, ME, header, kinds, seen, start


def cordoned(*slices):
    healthy = seen(*slices)
    return replace(healthy, state=replace(healthy.state, problem="Xid 79", cordoned=True))


def test_nothing_launches_on_a_cordoned_gpu_until_it_is_resumed():
    core = AgentCore(ME, [seen(FIRST)])
    (changed,) = core.handle(cordoned(FIRST), 0)
    assert (changed.gpu.cordoned, changed.gpu.problem) == (True, "Xid 79")
    (ended,) = core.handle(start(1), 0)
    assert (ended.outcome, ended.reason) == ("unplaced", "Xid 79")

    assert core.handle(commands.Uncordon(**header(2), gpu="gpu"), 0) == [instructions.Uncordon("gpu")]
    (changed,) = core.handle(seen(FIRST), 0)
    assert not changed.gpu.cordoned
    assert kinds(core.handle(start(3), 0)) == [instructions.Launch]


def test_a_resume_of_an_unknown_gpu_does_nothing():
    assert AgentCore(ME, [seen()]).handle(commands.Uncordon(**header(1), gpu="other"), 0) == []
