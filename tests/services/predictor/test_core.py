import asyncio
import json

import pytest

from slicewise.bus import open_bus, topics
from slicewise.bus.protocol import publish
from slicewise.errors import BadInput
from slicewise.events.base import AttemptRef, Watch
from slicewise.events.telemetry import Sample, SamplesEnded
from slicewise_predictor.core import MAX_WINDOW, PredictorCore
from tests.e2e.cluster import Cluster

FIRST, SECOND = (AttemptRef(f"key-{number}", "default/default/job", number) for number in (1, 2))


def sample(elapsed_s, used_mib, attempt=FIRST, forecaster="linear"):
    fields = {"limit_mib": 5000, "watch": Watch(forecaster, 1000)}
    return Sample(pool="default", attempt=attempt, elapsed_s=elapsed_s, used_mib=used_mib, **fields)


def growing(times_s, **options):
    return [sample(t, 1000 + 10 * t, **options) for t in times_s]


def forecasts(core, samples):
    return [(s.elapsed_s, forecast) for s in samples for forecast in core.handle(s, s.elapsed_s)]


def test_a_line_is_projected_to_the_horizon_and_announced_once():
    [(elapsed_s, forecast)] = forecasts(PredictorCore(), growing(range(30)))
    assert (elapsed_s, forecast.restart, forecast.peak_mib) == (11, True, pytest.approx(11_000))


@pytest.mark.parametrize("forecaster", ["linear", "default"])
def test_late_repeated_impossible_and_earlier_attempts_samples_cause_no_restart(forecaster):
    samples = []
    for t in range(1, 900):
        samples.append(sample(t, 1000, SECOND, forecaster))
        for elapsed_s, used_mib in [(t, 4 * t), (t - 0.5, 4 * t), (t + 0.1, -t), (t + 0.2, 1e9), (-t, 4 * t)]:
            samples.append(sample(elapsed_s, used_mib, SECOND, forecaster))
        samples.append(sample(t + 0.3, 5 * t, FIRST, forecaster))
    assert forecasts(PredictorCore(), samples) == []


def test_windows_are_bounded_keep_the_peak_and_end_with_the_attempt_or_its_silence():
    store = {}
    core = PredictorCore(store)
    forecasts(core, [sample(t, 4000 if t == 77 else 1000) for t in range(3000)])
    window = store[FIRST.job]["window"]
    assert (len(window) <= MAX_WINDOW, [77, 4000] in window) == (True, True)
    core.handle(SamplesEnded(pool="default", attempt=FIRST), 3000)
    assert store == {}
    core.handle(sample(5, 1000, SECOND), 3000)
    core.handle(SamplesEnded(pool="default", attempt=AttemptRef("x", "other", 1)), 9000)
    assert store == {}


def test_a_window_of_a_newer_format_is_refused_once_and_left_as_it_is():
    store = {FIRST.job: {"version": 2}}
    core = PredictorCore(store)
    with pytest.raises(BadInput, match="newer slicewise"):
        core.handle(sample(0, 1000), 0)
    assert len(forecasts(core, growing(range(1, 30)))) == 1
    assert store == {FIRST.job: {"version": 2}}


async def test_a_new_predictor_carries_on_from_the_stored_window(address, tmp_path):
    """Neither half of the samples is enough for a forecast."""
    with Cluster(address, tmp_path) as cluster:
        async with open_bus(address, create=True) as bus, asyncio.timeout(90):
            await bus.create(topics.of_pool("default"))
            cluster.start("predictor", "serve", "predictor")
            await publish(bus, growing(range(0, 16, 2)))
            async with bus.reader(topics.FORECAST_WINDOWS.name) as windows:
                while not any(b"1120" in record.value for record in await windows.read(1)):
                    pass
            # Or the first half would just be read again.
            while await bus.lag("telemetry", group="predictor"):
                await asyncio.sleep(0.2)
            cluster.kill("predictor")
            cluster.start("predictor", "serve", "predictor")
            await publish(bus, growing(range(16, 26, 2)))
            async with bus.reader("inbox.default") as inbox:
                while not (records := await inbox.read(1)):
                    pass
    assert json.loads(records[0].value)["peak_mib"] == pytest.approx(11_000)
