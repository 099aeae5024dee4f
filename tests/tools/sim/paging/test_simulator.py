"""Programs small enough to work out by hand."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slicewise.paging import Techniques
from slicewise_sim.paging.compression import line_sizes, page_sizes
from slicewise_sim.paging.engine import run
from slicewise_sim.paging.loops import Heap, each_element, each_thread, launch, only
from slicewise_sim.paging.machine import Machine
from slicewise_sim.paging.program import Launch, Program, Step

NONE, EVICT, COMPRESS = Techniques(), Techniques(proactive_eviction=True), Techniques(compression=True)
FAULT_NS, GROUP_NS, STEP_NS = 20_000, 4096, 401


def program(*warps, page_bytes=4096):
    """Each warp is a list of steps, and each step the groups of 16 pages that it touches."""
    pages = [[[16 * group + n for group in step for n in range(16)] for step in warp] for warp in warps]
    only_launch = Launch([[Step(step, 1, 1, 0) for step in warp] for warp in pages], [])
    return Program([only_launch], dict.fromkeys(only_launch.pages, page_bytes))


def test_a_fault_costs_its_latency_and_a_transfer_and_is_shared():
    result = run(program([[0], [0]], [[0]]), 1, NONE, Machine(warps_per_block=1))
    assert (result.time_ns, result.faults, result.pages_in) == (FAULT_NS + GROUP_NS + 2 * STEP_NS, 1, 16)


def test_a_fault_prefetches_its_group():
    steps = [Step([page], 1, 1, 0) for page in range(32)]
    assert run(Program([Launch([steps], [])], None), 1, NONE).faults == 2


def test_the_least_recently_used_goes():
    assert run(program([[0], [1], [0], [2], [0]]), 0.66, NONE).faults == 3
    assert run(program([[0], [1], [2], [0]]), 0.66, NONE).faults == 4


def test_eviction_delays_a_transfer_unless_it_is_proactive():
    stream = program(*([[group]] for group in range(128)))
    unlimited_ns = run(stream, 1, NONE).time_ns
    assert unlimited_ns == FAULT_NS + 128 * GROUP_NS + STEP_NS
    assert run(stream, 0.5, NONE).time_ns == unlimited_ns + 64 * GROUP_NS
    assert run(stream, 0.5, EVICT).time_ns == unlimited_ns


def test_compression_makes_room_and_costs_time():
    steps = [[0], [1], [2], [3]] * 3
    compressed = run(program(steps, page_bytes=2048), 0.5, COMPRESS)
    assert (compressed.faults, compressed.pages_out) == (4, 0)
    assert compressed.time_ns == run(program(steps), 1, NONE).time_ns + 12 * (40 + 16)
    assert run(program(steps), 0.5, COMPRESS).time_ns > run(program(steps), 0.5, NONE).time_ns


@settings(derandomize=True, deadline=None, max_examples=30)
@given(
    st.lists(
        st.lists(st.sets(st.integers(0, 40), min_size=1), min_size=1, max_size=4), min_size=1, max_size=12
    ),
    st.floats(0.05, 1),
    st.builds(Techniques, st.booleans(), st.booleans(), st.booleans()),
    st.sampled_from([512, 2560, 4096]),
    st.booleans(),
)
def test_every_run_ends_within_its_memory_and_its_link(warps, fit, techniques, page_bytes, any_eviction):
    tested = program(*warps, page_bytes=page_bytes)
    machine = Machine(sms=4, warps_per_sm=2, warps_per_block=1)
    result = run(tested, fit, techniques, machine, any_eviction=any_eviction)
    held_bytes = (result.pages_in - result.pages_out) * (
        page_bytes if result.techniques.compression else 4096
    )
    assert 0 < held_bytes <= max(fit * len(tested.pages) + 1, 16) * 4096
    assert result.pages_in >= len(tested.pages)
    assert result.time_ns >= FAULT_NS + result.pages_in * GROUP_NS / 16


def test_loop_nests_coalesce_as_on_a_gpu():
    a = Heap().alloc(np.zeros((64, 1024), "f4"))
    assert launch(a[each_element(64, 1024)], arithmetic=2).warps[5] == [Step([5], 32 + 64, 32, 0)]
    i, j = each_thread(64, 40)
    rows = list(range(32, 64))
    assert launch(a[i, j], arithmetic=0).warps[1] == [
        Step(rows, 32 * 32, 32, 32 * 31),
        Step(rows, 256, 8, 248),
    ]
    assert launch(only((i < 2) & (j < 1), a[i, j]), arithmetic=0).warps == [[Step([0, 1], 2, 1, 1)]]


@pytest.mark.parametrize(
    ("words", "size"),
    [
        (np.zeros(16, "<i4"), 1),
        (np.full(16, 3.14, "<f4"), 8),
        (0x7F00_1234_5600 + np.arange(8, dtype="<i8"), 8 + 8),
        (np.arange(-8, 8, dtype="<i4"), 4 + 16),
        (np.array([1, 10**9 + 127, -128, 10**9 - 1] * 4, "<i4"), 4 + 16),
        (np.array([1, 10**9 + 128, -128, 10**9 - 1] * 4, "<i4"), 4 + 32),
        (np.random.default_rng(0).random(16, "f4"), 64),
    ],
)
def test_base_delta_immediate(words, size):
    assert line_sizes(words.view(np.uint8).reshape(1, 64)).tolist() == [size]


def test_a_page_stores_its_exceptions_whole():
    noise, small = np.random.default_rng(0).bytes(4096), (np.arange(1024, dtype="<i4") % 100).tobytes()
    pages = [bytes(4096), small, small[:-192] + noise[:192], small[:-256] + noise[:256], noise]
    assert page_sizes(b"".join(pages)).tolist() == [512, 1536, 1536, 2048, 4096]
