"""What the core says of an attempt that is sampled twice a second, with a heartbeat every two."""

import os
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slicewise.events.inbox import Activity
from slicewise.gpu.device import Load
from slicewise_agent.core import AgentCore, instructions
from slicewise_agent.node.job_reports import read_report
from tests.services.agent.test_core import FIRST, ME, seen, start

BUSY, IDLE = Load(None, 0.9, 0.3, 0.95), Load(None, 0, 0)


def activities(until_s, steps=lambda t: None, loads=lambda t: (Load(),)):
    """By the time at which each was sent. The first heartbeat is at 0."""
    core = AgentCore(ME, [seen(FIRST)])
    core.handle(start(1), 0)
    core.handle(instructions.Launched("key-0", 0), 0)
    sent = {}
    for tick in range(2 * until_s + 1):
        now_s = tick / 2
        core.handle(instructions.Measured("key-0", 100, loads=loads(now_s), steps=steps(now_s)), now_s)
        if tick % 4 == 0:
            sent.update(
                (now_s, e) for e in core.handle(instructions.HeartbeatDue(), now_s) if isinstance(e, Activity)
            )
    return sent


def every(step_s, begin_s=0):
    def steps(now_s):
        done = (now_s - begin_s) // step_s
        return instructions.Steps(5000 + done, begin_s + done * step_s) if now_s >= begin_s else None

    return steps


def test_nothing_is_sent_if_nothing_is_known():
    assert activities(700) == {}


def test_a_steady_job_is_reported_after_a_minute_and_then_every_five():
    sent = activities(700, every(0.25), lambda t: (BUSY,))
    assert list(sent) == [60, 360, 660]
    first = sent[60]
    assert (first.steps_per_s, first.compute_use, first.bandwidth_use) == pytest.approx((4, 0.9, 0.3))
    assert (first.clocks, first.throttled, first.idle_s) == ((pytest.approx(0.95),), ("",), 0)


@pytest.mark.parametrize("step_s", [0.07, 7.3, 45, 170])
def test_the_pace_is_between_reports_whatever_start_up_took_and_wherever_it_resumed(step_s):
    paces = [event.steps_per_s for event in activities(800, every(step_s, begin_s=41)).values()]
    assert paces and paces == pytest.approx([1 / step_s] * len(paces))


@settings(max_examples=15)
@given(st.integers(0, 420), st.sampled_from([0.1, 0.5, 0.85, 1.15, 2, 10]))
def test_a_change_of_pace_is_reported_within_two_minutes(change_s, factor):
    sent = activities(
        change_s + 120, lambda t: instructions.Steps(t + max(0, t - change_s) * (factor - 1), t)
    )
    assert sent[max(sent)].steps_per_s == pytest.approx(factor, rel=0.06)


def test_a_count_that_begins_again_is_a_new_phase():
    sent = activities(400, lambda t: instructions.Steps(3 * (t % 130), t))
    assert [event.steps_per_s for event in sent.values()] == pytest.approx([3, 3])


def test_a_job_that_stops_reporting_has_no_pace():
    assert list(activities(800, lambda t: instructions.Steps(min(t, 50), min(t, 50)))) == [60]


def test_each_gpus_clock_counts_only_under_load_and_throttling_is_news():
    def loads(now_s):
        hot = BUSY._replace(clock=0.5, throttled="thermal") if now_s > 100 else BUSY
        return (BUSY, hot) if now_s % 2 else (IDLE._replace(clock=0.1),) * 2

    sent = activities(220, loads=loads)
    assert sent[60].clocks == pytest.approx((0.95, 0.95))
    assert (sent[max(sent)].clocks, sent[max(sent)].throttled) == (
        pytest.approx((0.95, 0.5)),
        ("", "thermal"),
    )


def test_idleness_is_reported_at_each_whole_minute_and_at_its_end():
    sent = activities(320, loads=lambda t: (IDLE, IDLE if 100 <= t < 291 else BUSY))
    idle = {at_s: event.idle_s for at_s, event in sent.items() if at_s >= 160}
    assert idle == {160: 60, 220: 120, 280: 180, 292: 0}


def test_a_gpu_whose_use_is_unknown_is_never_idle():
    assert {event.idle_s for event in activities(400, loads=lambda t: (IDLE, Load())).values()} == {0}
    assert activities(200, loads=lambda t: (IDLE if t < 70 else Load(),))[130].idle_s == 0


def test_a_report_has_the_time_of_its_file(tmp_path):
    (tmp_path / "report").write_text('{"version": 1, "done": 12, "written_s": 5}')
    os.utime(tmp_path / "report", (1000, 1000.25))
    assert read_report(tmp_path / "report").steps == instructions.Steps(12, 1000.25)


def test_a_pace_beyond_numbers_is_none():
    steps = instructions.Steps(0, 0)
    assert activities(100, lambda t: replace(steps, done=1e308, at_s=1e-9) if t else steps) == {}
