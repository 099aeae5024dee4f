import math
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slicewise import BadInput
from slicewise.paging import (
    ACCESS_CLASSES,
    Controller,
    Sample,
    Techniques,
    classify,
    slowdown,
    techniques_for,
)
from slicewise.paging import classifier as classifier_module
from slicewise.paging.controller import DETECTION_NS, EXECUTION_NS, RESERVE_BYTES, THRASHING_FAULTS
from slicewise.paging.table import FITS, SLOWDOWNS

MIB = 2**20


def stream(launch, pages):
    return [Sample(launch, [page]) for page in pages]


@pytest.mark.parametrize(
    ("samples", "access"),
    [
        ([], "regular"),
        (stream(0, range(1000)) * 2, "regular"),
        (stream(0, range(1000)) + stream(1, range(950, 2000)), "regular"),
        ([Sample(0, [page, page + 50]) for page in range(1000)], "regular"),
        (stream(0, range(1000)) + [Sample(0, range(32))] * 3, "regular"),
        (stream(0, range(0, 1000, 8)) + stream(1, range(3, 1000, 8)), "sharing"),
        (stream(0, range(100)) + stream(1, range(100)) + [Sample(1, range(32))] * 20, "irregular"),
    ],
)
def test_classes(samples, access):
    assert classify(samples).access == classify(reversed(samples)).access == access


def test_a_large_program_is_judged_by_some_of_its_regions(monkeypatch):
    monkeypatch.setattr(classifier_module, "MAX_REGIONS", 500)
    pages = range(0, 10_000 * 1024, 1024)
    classifier = classify(stream(0, pages) + stream(1, pages[:4000]))
    assert classifier.shared_share == pytest.approx(0.4, abs=0.05)
    assert len(classifier._sole_launch) <= 500


def test_each_class_has_its_techniques():
    assert techniques_for("regular") == Techniques(proactive_eviction=True)
    assert techniques_for("sharing") == Techniques(proactive_eviction=True, compression=True)
    assert techniques_for("irregular") == Techniques(throttling=True, compression=True)
    with pytest.raises(BadInput, match="did you mean 'sharing'"):
        techniques_for("shared")


def controlling(techniques, memory_bytes=64 * MIB, **options):
    controller = Controller(
        techniques, sms=4, memory_bytes=memory_bytes, footprint_bytes=100 * MIB, **options
    )
    controller.launch(0)
    return controller


def thrash(controller, now_ns, sms=(0,), evicted=True):
    for _ in range(THRASHING_FAULTS):
        controller.fault(now_ns, 7, sms, evicted=evicted)


def test_a_program_that_fits_is_left_alone():
    controller = controlling(Techniques(True, True, True), memory_bytes=100 * MIB)
    thrash(controller, 1)
    assert (controller.techniques, controller.running_sms) == (Techniques(), 4)
    assert controller.bytes_to_keep_free(MIB) == 0


def test_no_more_is_kept_free_than_could_be_needed():
    controller = controlling(Techniques(proactive_eviction=True))
    assert [controller.bytes_to_keep_free(absent) for absent in (MIB, 4096)] == [RESERVE_BYTES, 4096]


def test_each_epoch_stops_or_releases_one_sm():
    controller, running = controlling(Techniques(throttling=True)), []
    for epoch in range(4):
        thrash(controller, epoch * EXECUTION_NS)
        thrash(controller, epoch * EXECUTION_NS + 1)
        running.append(controller.running_sms)
        controller.tick((epoch + 1) * EXECUTION_NS)
    controller.tick(4 * EXECUTION_NS + DETECTION_NS - 1)
    assert controller.running_sms == 1
    for _ in range(4):
        controller.tick(controller.deadline_ns)
        running.append(controller.running_sms)
        controller.tick(controller.deadline_ns)
    assert running == [3, 2, 1, 1, 2, 3, 4, 4]


def test_only_an_sm_that_keeps_losing_its_own_pages_counts():
    streaming, shared, roomy, relaunched = (controlling(Techniques(throttling=True)) for _ in range(4))
    for region in range(100):
        streaming.fault(1, region, [0], evicted=True)
        relaunched.launch(1)
        relaunched.fault(1, 7, [0], evicted=True)
        assert relaunched.running_sms == 4
    thrash(shared, 1, sms=(0, 1))
    thrash(roomy, 1, evicted=False)
    assert streaming.running_sms == shared.running_sms == roomy.running_sms == 4


def test_the_papers_rule_starts_at_half_and_counts_any_eviction():
    controller = controlling(Techniques(throttling=True), any_eviction=True)
    assert controller.running_sms == 2
    controller.fault(1, 7, [0, 1], evicted=True)
    assert controller.running_sms == 1


@settings(derandomize=True, deadline=None)
@given(st.sampled_from(ACCESS_CLASSES), st.floats(1e-9, 2), st.floats(1e-9, 2))
def test_less_memory_is_never_faster(access, one, other):
    assert 1 <= slowdown(access, max(one, other)) <= slowdown(access, min(one, other)) < math.inf


@pytest.mark.parametrize("access", ACCESS_CLASSES)
def test_slowdown_follows_the_table(access):
    table = SLOWDOWNS[access]
    assert [slowdown(access, fit) for fit in FITS] == pytest.approx(table)
    assert slowdown(access, 1) == slowdown(access, math.inf) == 1
    assert slowdown(access, (1 + FITS[0]) / 2) == pytest.approx((1 + table[0]) / 2)
    assert slowdown(access, FITS[-1] / 2) == pytest.approx(2 * table[-1])


@pytest.mark.parametrize(("access", "fit"), [("regular", 0), ("regular", -1), ("regular", math.nan), ("", 1)])
def test_slowdown_refuses_nonsense(access, fit):
    with pytest.raises(BadInput):
        slowdown(access, fit)


def test_the_core_needs_only_the_standard_library():
    code = (
        "import sys; before = {*sys.modules}; import slicewise.paging;"
        "print(*{name.split('.')[0] for name in {*sys.modules} - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["slicewise"]
