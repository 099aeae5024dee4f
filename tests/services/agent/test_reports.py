"""What a job tells the agent, in its report file and in its last words."""

import os

import pytest

from slicewise.events.base import Watch
from slicewise_agent.core import AgentCore, instructions
from slicewise_agent.core.exits import classify
from slicewise_agent.node.job_reports import Report, read_report
from tests.services.agent.test_core import FIRST, ME, seen, start

TORCH = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 8.00 GiB. "
    "GPU 0 has a total capacity of 4.75 GiB of which 768.00 MiB is free."
)


@pytest.fixture
def watched():
    core = AgentCore(ME, [seen(FIRST)])
    core.handle(start(1).model_copy(update={"watch": Watch("default", horizon_s=9999)}), 0)
    core.handle(instructions.Launched("key-0", 0), 0)
    return core


def test_progress_sets_the_horizon_whatever_start_up_took_and_wherever_it_resumed(watched):
    reports = [(10, None), (20, 0.5), (30, 0.6), (35, 0.6)]
    samples = [
        watched.handle(instructions.Measured("key-0", 100, progress=progress), t)[0]
        for t, progress in reports
    ]
    assert [sample.watch.horizon_s for sample in samples] == pytest.approx([9999, 9999, 70, 70])


def test_the_allocators_spare_cache_is_not_counted_as_need(watched):
    cached_mib = Report(allocated_mib=1000, reserved_mib=4000).cached_mib
    watched.handle(instructions.Measured("key-0", 4500, cached_mib=cached_mib), 1)
    ended = watched.handle(instructions.Exited("key-0", "succeeded", "", 2), 2)[0]
    assert (ended.peak_mib, ended.needed_mib) == (4500, pytest.approx(1600))


@pytest.mark.parametrize(
    "text", ["", "[]", '{"progress": 7}', '{"progress": NaN}', '{"reserved_mib": -1}', "[" * 10**5]
)
def test_a_nonsensical_report_counts_as_none(tmp_path, text):
    (tmp_path / "report").write_text(text)
    assert read_report(tmp_path / "report") == Report()


def test_a_pipe_in_place_of_the_report_does_not_block(tmp_path):
    os.mkfifo(tmp_path / "report")
    assert read_report(tmp_path / "report") == Report()


@pytest.mark.parametrize(
    ("status", "output", "outcome", "tried_mib", "reason"),
    [
        (1, TORCH, "oom", 4096 + 8192, "asking for 8,192 MiB more, after a peak of 3,000 MiB"),
        (0, TORCH, "succeeded", 0, "status 0"),
        (-9, TORCH, "failed", 0, "the host's own memory"),
        (1, "Traceback (most recent call last):\nMemoryError", "failed", 0, "the host's memory"),
        (1, "ValueError", "failed", 0, "status 1"),
    ],
)
def test_only_a_gpus_shortage_that_ended_the_job_counts(status, output, outcome, tried_mib, reason):
    command = start(1)
    assignment = instructions.Assignment(command.attempt, command.place, ())
    exited = classify(assignment, {"exit_code": status, "stop": None, "ended_s": 1}, output, 3000)
    assert (exited.outcome, exited.tried_mib, reason in exited.reason) == (outcome, tried_mib, True)
