"""What a user is told of each way that an attempt can end."""

import errno
from dataclasses import replace

import pytest

from slicewise.events.base import Overflow
from slicewise_agent.core.exits import classify, over_limit
from slicewise_agent.core.instructions import Assignment
from tests.services.agent.test_core import start

COMMAND = start(1)


def cannot(where, number=None, **fields):
    return {"error": {"where": where, "name": "x", "errno": number, **fields}}


@pytest.mark.parametrize(
    ("record", "outcome", "exit_code", "said"),
    [
        (cannot("command", errno.ENOENT), "failed", 127, "command not found"),
        (cannot("command", errno.EACCES), "failed", 126, "permission denied"),
        (cannot("workdir", errno.ENOENT), "failed", None, "does not exist"),
        (cannot("workdir", errno.EACCES), "failed", None, "cannot be entered (permission denied)"),
        (cannot("pull", cause="refused"), "failed", None, "cannot pull the image x"),
        (cannot("container", cause="refused"), "failed", None, "cannot start a container of x: refused"),
        (cannot("log", errno.ENOSPC), "unplaced", None, "cannot write the log x"),
        ({"exit_code": 0, "stop": {"outcome": "oom", "reason": "too large"}}, "oom", 137, "too large"),
        (
            {"exit_code": -9, "host_oom": True},
            "failed",
            137,
            "may use 40 MiB; ask for more with --host-memory",
        ),
    ],
)
def test_a_failure_has_an_outcome_a_status_and_a_cause(record, outcome, exit_code, said):
    assignment = Assignment(COMMAND.attempt, COMMAND.place, ())
    exited = classify(assignment, record | {"ended_s": 1}, "", 0, host_limit_mib=40)
    assert (exited.outcome, exited.exit_code) == (outcome, exit_code)
    assert said in exited.reason


def test_an_emulated_shortage_names_the_overflow_too():
    place = replace(COMMAND.place, emulated=True)
    assert "and the 1,000 MiB that it may overflow" in over_limit(5865, place, Overflow(1000, ""))
