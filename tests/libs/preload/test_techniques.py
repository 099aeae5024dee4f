"""What the driver is asked to do for each class of access. `#2` is the second allocation."""

import pytest


def overflowing(start, sizes_mib=(30, 30, 30, 30), **settings):
    program = start(**settings)
    addresses = [program.allocate(mib) for mib in sizes_mib]
    program.history()
    return program, addresses


def test_a_job_of_unknown_class_is_left_to_the_driver(start):
    program, addresses = overflowing(start, access="")
    for address in addresses * 2:
        program.launch(address)
    assert set(program.history()) == {"launch on 0"}
    assert program.stub("live_events") == 0


@pytest.mark.parametrize("cukernel", [False, True])
def test_what_a_kernel_points_into_is_prefetched_once(start, cukernel):
    program, (first, second, third, tiny) = overflowing(start, (20, 20, 20, 1), access="regular")
    program.launch(first + 4096, first, second + 20 * 2**20, 0, 2**64 - 1, tiny, third, cukernel=cukernel)
    program.launch(first, third)
    assert program.history() == ["prefetch #1 on 0", "prefetch #3 on 0", "launch on 0", "launch on 0"]


def test_the_least_recently_used_is_evicted_before_the_slice_is_full(start):
    program, (first, second, third, _) = overflowing(start, access="regular")
    for address in (first, second, first):
        program.launch(address)
    assert not any("evict" in line for line in program.history())
    # All three would just fit in the 90 MiB.
    program.launch(third)
    assert program.history() == ["99 waits", "evict #2 on 99", "prefetch #3 on 0", "launch on 0"]
    program.launch(first, second)
    assert program.history() == ["99 waits", "evict #3 on 99", "prefetch #2 on 0", "launch on 0"]
    assert program.stub("live_events") == program.stub("live_streams") == 0


def test_nothing_is_evicted_while_the_job_fits(start):
    program, addresses = overflowing(start, (30, 30, 30), access="sharing")
    for address in addresses * 2:
        program.launch(address)
    assert {line.split()[0] for line in program.history()} == {"prefetch", "launch"}


def test_what_does_not_fit_at_once_is_not_prefetched(start):
    program, addresses = overflowing(start, access="regular")
    program.launch(*addresses)
    assert program.history() == ["launch on 0"]


def test_a_process_prefetches_only_into_its_share_of_the_slice(start):
    start().allocate(70)
    program, (large, small) = overflowing(start, (50, 20), access="regular")
    program.launch(large)
    program.launch(small)
    assert program.history() == ["launch on 0", "prefetch #2 on 0", "launch on 0"]


def test_shared_memory_is_read_mostly_while_the_host_has_room_for_the_copy(start):
    program, (first, second, _) = overflowing(start, (20, 25, 55), access="irregular")
    program.launch(first, second)
    assert program.history() == ["launch on 0"]
    program.launch(first, second)
    assert program.history() == ["read-mostly #1", "launch on 0"]
    assert program.memory() == (40, 150)
    program.allocate(40)
    assert program.history() == ["managed 40", "not read-mostly #1"]


@pytest.mark.parametrize("how", ["cuLaunchKernel", "cuGraphLaunch"])
def test_pending_kernels_are_bounded_over_all_streams(start, how):
    program = start(access="irregular")
    program.stub("kernel_ms", 40)
    assert program.evaluate(f"{{launch(stream=stream, how={how!r}) for stream in range(3, 11)}}") == {0}
    assert 1 <= program.stub("most_pending") <= 2
    assert program.stub("live_events") <= 2


def test_a_kernel_that_waits_for_a_later_one_is_not_deadlocked(start):
    program = start(access="irregular")
    program.stub("kernel_ms", 3_600_000)
    assert [program.launch(stream=stream) for stream in (3, 4, 5)] == [0, 0, 0]
    assert program.stub("most_pending") == 3
