import json

import pytest

from slicewise.bus import open_bus, topics
from slicewise.bus.protocol import Record
from slicewise.events.codec import encode
from slicewise_predictor.core import PredictorCore
from slicewise_predictor.shell.feed import Feeder
from tests.services.predictor.test_core import FIRST, SECOND, forecasts, growing, sample


def shown_and_decided(samples):
    core, shown, decided = PredictorCore(), [], []
    for one in samples:
        decided += [(one.elapsed_s, forecast) for forecast in core.handle(one, one.elapsed_s)]
        shown += filter(None, [core.outlook(one)])
    return shown, decided


@pytest.mark.parametrize("forecaster", ["linear", "default"])
def test_outlooks_change_no_decision_and_include_the_one_behind_a_restart(forecaster):
    samples = growing([step / 2 for step in range(780)], forecaster=forecaster)
    shown, decided = shown_and_decided(samples)
    assert decided == forecasts(PredictorCore(), samples)
    elapsed_s, restart = decided[0]
    assert (elapsed_s, restart.peak_mib, restart.upper_mib, 1000) in [
        (one.elapsed_s, one.peak_mib, one.upper_mib, one.horizon_s) for one in shown
    ]
    assert len(shown) < len(samples) / 10


def test_a_steady_attempt_is_shown_about_once_an_hour():
    shown, _ = shown_and_decided(sample(t, 1000, forecaster="default") for t in range(0, 86400, 10))
    assert 24 <= len(shown) <= 50


def test_a_sample_that_was_not_used_shows_nothing():
    late = [sample(5, 4000, FIRST), sample(4, 4000, SECOND), sample(9000, 1e9, SECOND)]
    shown, _ = shown_and_decided([sample(5, 1000, SECOND), *late])
    assert [(one.attempt, one.peak_mib) for one in shown] == [(SECOND, 1000)]


async def test_restarts_go_to_the_pool_and_outlooks_to_their_own_topic(tmp_path):
    async def types(topic):
        async with bus.reader(topic) as reader:
            return {json.loads(record.value)["type"] for record in await reader.read(0)}

    async with open_bus(tmp_path, create=True) as bus:
        await bus.create(topics.of_pool("default"))
        records = [Record("telemetry", 0, 0, 0, None, encode(one)) for one in growing(range(30))]
        await Feeder(bus).feed(PredictorCore(), records)
        assert (await types("inbox.default"), await types("rejected")) == ({"forecast"}, set())
        assert await types("forecasts") == {"outlook"}
