import socket
from dataclasses import replace
from pathlib import Path

import pytest

from slicewise import preload
from slicewise.events.base import Overflow
from slicewise.events.commands import Gang
from slicewise_agent.core import AgentCore, instructions
from slicewise_agent.core.exits import classify
from slicewise_agent.executor.environment import job_environment
from slicewise_agent.node.host import Host
from slicewise_agent.node.journal import Entry
from slicewise_agent.node.preflight import obstacle
from tests.services.agent.test_core import FIRST, ME, seen, start


def overflowing(emulated, access=""):
    command = start(1)
    changes = {"overflow": Overflow(1000, access), "env": {"LD_PRELOAD": "mine.so"}}
    return command.model_copy(update=changes | {"place": replace(command.place, emulated=emulated)})


def launch(command):
    core = AgentCore(ME, [seen(FIRST)])
    return core, core.handle(command, 0)[0].assignment


@pytest.fixture
def library(tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEWISE_PRELOAD", str(tmp_path / "library.so"))
    (tmp_path / "library.so").touch()
    return tmp_path / "library.so"


def test_the_limit_is_the_slice_and_the_host_memory():
    core, assignment = launch(overflowing(emulated=True))
    assert core.handle(instructions.Measured("key-0", 5864), 1)[0].limit_mib == 5864
    [halt] = core.handle(instructions.Measured("key-0", 5865), 2)
    assert halt.outcome == "oom"
    result = {"exit_code": 0, "stop": None, "ended_s": 1}
    assert [classify(assignment, result, "", peak).outcome for peak in (5864, 5865)] == ["succeeded", "oom"]


@pytest.mark.parametrize(("access", "evicts"), [("regular", "1"), ("", "0"), ("from a later release", "0")])
def test_only_a_real_gpus_job_gets_the_library(library, access, evicts):
    real, emulated = (
        job_environment(command, Entry(Path("/journal"), launch(command)[1]))
        for command in (overflowing(False, access), overflowing(True, access))
    )
    assert (real["LD_PRELOAD"], real["SLICEWISE_PRELOAD_EVICT"]) == (f"{library} mine.so", evicts)
    assert (real["SLICEWISE_PRELOAD_SLICE_MIB"], real["SLICEWISE_PRELOAD_HOST_MIB"]) == ("4864", "1000")
    assert (emulated["LD_PRELOAD"], emulated["SLICEWISE_OVERFLOW_MIB"]) == ("mine.so", "1000")


def test_a_job_is_not_started_without_the_memory_or_the_library(library, monkeypatch):
    monkeypatch.setattr(Host, "available_memory_mib", lambda _: 999)
    assert "has only 999 MiB available without swapping" in obstacle(overflowing(False), 1)
    assert obstacle(overflowing(True), 100) == ""
    library.unlink()
    assert obstacle(overflowing(False), 1) == preload.UNAVAILABLE


def test_a_gang_is_not_started_on_a_port_that_is_taken():
    with socket.create_server(("127.0.0.1", 0)) as server:
        first = start(1).model_copy(update={"gang": Gang((1, 1), "127.0.0.1", server.getsockname()[1])})
        second = first.model_copy(update={"attempt": replace(first.attempt, member=1)})
        assert ("is in use on n" in obstacle(first, 1), obstacle(second, 1)) == (True, "")
    assert obstacle(first, 1) == ""
