import pytest

from benchmarks import estimates
from slicewise.estimate import ModelRun, estimate
from tests.libs.estimate.configs import MISTRAL
from tests.paths import SHARED

DATA = SHARED / "data"


@pytest.mark.skipif(not (DATA / "memory").is_dir(), reason="the published peaks are not in ../shared/data")
@pytest.mark.parametrize("method", [estimates.with_options, estimates.with_flags_alone])
def test_estimates_meet_the_target(method):
    assert estimates.meets_target(estimates.errors(method, estimates.read_rows(DATA)))


def test_overhead_counts_only_against_measurements_that_include_it():
    run = ModelRun(config=MISTRAL, sequence=8)
    found = estimate(run)
    device, tensors = (estimates.Row("model", run, {}, 1, has_overhead) for has_overhead in (True, False))
    assert estimates.with_options(device) == found.peak_mib
    assert estimates.with_options(tensors) == found.peak_mib - found.parts["overhead"]


def test_the_target_needs_both_a_close_median_and_few_underestimates():
    assert estimates.meets_target([0.05] * 9 + [-0.5])
    assert not estimates.meets_target([0.05] * 8 + [-0.11] * 2)
    assert not estimates.meets_target([0.11] * 10)
