import random

from hypothesis import given, settings
from hypothesis import strategies as st

from slicewise.bus.protocol import Record
from slicewise.events.codec import encode
from slicewise_gateway.dashboard.curves import MAX_CURVE_ATTEMPTS, MAX_CURVE_POINTS, Curves, Series
from tests.services.gateway.dashboard.made_up import attempt, job, sample


def curves_of(found, *events):
    curves = Curves()
    values = [event if isinstance(event, bytes) else encode(event) for event in events]
    curves.take(Record("telemetry", 0, 0, 0, found.key, value) for value in values)
    return curves.shown(found)


@settings(max_examples=20)
@given(seed=st.integers(), count=st.integers(1, 5000), length_s=st.sampled_from([1, 600, 30 * 86400]))
def test_thinning_is_bounded_and_leaves_a_point_as_high_near_every_sample(seed, count, length_s):
    roll, series = random.Random(seed).random, Series()
    samples = [(length_s * roll(), 1000 * roll()) for _ in range(count)]
    for point in samples:
        series.add(point)
    kept, near_s = series.points(), max(0.125, 2.01 * length_s / (MAX_CURVE_POINTS - 1))
    assert len(kept) <= MAX_CURVE_POINTS
    assert set(kept) <= set(samples) and kept[-1] == max(samples)
    for at_s, mib in sorted(samples, key=lambda point: -point[1])[:100]:
        assert any(abs(kept_s - at_s) <= near_s and kept_mib >= mib for kept_s, kept_mib in kept)


def test_bad_records_are_passed_over():
    found = job("job", history=(attempt("job"),))
    bad = b"{", b'{"type":"sample"}', sample(found, -1, 5), sample(found, 1e300, 5), sample(found, 2, -5)
    assert curves_of(found, *bad, sample(found, 1, 10))["job-1"]["used"] == [(1, 10)]


def test_a_gangs_curve_follows_its_fullest_member():
    found = job("job", history=(attempt("job"),))
    samples = [
        sample(found, t + member, 100 + 900 * member, member=member)
        for t in range(0, 200, 10)
        for member in (0, 1)
    ]
    assert {mib for _, mib in curves_of(found, *samples)["job-1"]["used"]} == {1000}


def test_only_the_latest_attempts_are_kept():
    found = job("job", history=tuple(attempt("job", number) for number in range(1, 41)))
    shown = curves_of(found, *(sample(found, 1, 1, number) for number in range(1, 41)))
    assert list(shown) == [f"job-{number}" for number in range(41 - MAX_CURVE_ATTEMPTS, 41)]
