"""The shell's decisions, without its I/O. The fault simulation checks the rest of them."""

from types import SimpleNamespace

import pytest

from slicewise_agent.core import AgentCore
from slicewise_agent.shell.dispatcher import Dispatcher, IncarnationOver
from tests.services.agent.test_core import ME


@pytest.mark.parametrize(
    ("wall_s", "monotonic_s"), [(41, 21), (21, 41)], ids=["the machine slept", "the clock was set back"]
)
def test_commands_are_stale_after_a_long_pause_on_either_clock(wall_s, monotonic_s):
    now = [0, 0]
    io = SimpleNamespace(wall_s=lambda: now[0], monotonic_s=lambda: now[1])
    dispatcher = Dispatcher(AgentCore(ME, []), io)
    now = [20, 20]
    dispatcher.receive([])
    now = [wall_s, monotonic_s]
    with pytest.raises(IncarnationOver):
        dispatcher.receive([])
