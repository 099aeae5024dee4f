"""The cap, and the account that it rests on."""

import os
import signal

import pytest

from slicewise.preload import Allocations, allocated_mib, recorded_allocations
from tests.libs.preload.rig import OUT_OF_MEMORY

INVALID_VALUE = -1
CAPTURED = 5
WAYS = [("cuMemAlloc",), ("cuMemAllocManaged", 1), ("cuMemAllocAsync", 0), ("cuMemAllocFromPoolAsync", 1, 0)]


@pytest.mark.parametrize("way", WAYS)
def test_the_cap_is_exact_and_a_refusal_keeps_nothing(start, report, way):
    program = start()
    first = program.allocate(100)
    assert program.allocate(40 + 1 / 2**20, *way) == OUT_OF_MEMORY
    assert program.history()[-1] == "free #2"
    assert program.allocate(40, *way) > 0
    assert program.memory() == (0, 150)
    program.call("cuMemFree", first)
    assert program.memory() == (100, 150)
    assert recorded_allocations(report) == Allocations(peak_mib=140, context_mib=10, count=2, largest_mib=100)


def test_bad_calls_get_the_drivers_errors(start, report):
    program = start()
    address = program.allocate(5, "cuMemAllocManaged", 1)
    assert program.allocate(0) == program.allocate_pitched(8, 8, 3) == INVALID_VALUE
    assert -program.call("cuMemAlloc", None, 8) == -program.call("cuMemFree", 12345) == INVALID_VALUE
    assert program.allocate(2**44 - 1) == program.allocate_pitched(2**63, 4) == OUT_OF_MEMORY
    assert program.allocate_pitched(1, 150 * 2**20) == OUT_OF_MEMORY
    assert program.call("cuMemFreeAsync", address, 0) != 0
    assert allocated_mib(report) == 5
    assert program.call("cuMemFree", address) == 0
    assert allocated_mib(report) == 0


def test_one_cap_holds_for_all_processes_and_a_killed_one_gives_back_its_share(start, report):
    first, second = start(), start()
    first.allocate(100)
    assert second.allocate(41) == OUT_OF_MEMORY
    second.allocate(30)
    assert allocated_mib(report) == 130
    assert first.memory() == (10, 150)
    first.process.kill()
    first.process.wait()
    assert allocated_mib(report) == 30
    assert start().allocate(110) > 0


def test_a_forked_child_has_its_own_account_and_does_not_keep_its_parents(start, report):
    program = start()
    program.allocate(50)
    program.fork_and_allocate(0)
    program.fork_and_allocate(7)
    assert allocated_mib(report) == 57
    os.kill(program.process.pid, signal.SIGKILL)
    program.process.wait()
    assert allocated_mib(report) == 7


def test_a_process_that_becomes_another_program_holds_nothing(start, report):
    program = start()
    program.allocate(50)
    program.evaluate("os.execvp('sh', ['sh', '-c', 'echo 0; exec cat'])")
    assert allocated_mib(report) == 0


@pytest.mark.parametrize(
    ("ending", "left_mib"),
    [("cuCtxDestroy", 3), ("cuDevicePrimaryCtxReset", 3), ("cuDevicePrimaryCtxRelease", 103)],
)
def test_a_context_takes_its_memory_and_events_with_it(start, report, ending, left_mib):
    program = start(access="irregular")
    program.launch(program.allocate(100), program.allocate(3, "cuMemAllocFromPoolAsync", 1, 0))
    assert program.call(ending, 0) == 0
    assert allocated_mib(report) == left_mib
    assert program.launch() == 0


def test_virtual_memory_counts_until_it_is_both_released_and_unmapped(start, report):
    program = start()
    program.allocate(100)
    handles = [program.create(15), program.create(20)]
    assert program.create(6) == OUT_OF_MEMORY
    assert program.history()[-1] == "release #4"
    assert program.create(6, location_type=3) > 0
    for handle in handles:
        program.call("cuMemMap", handle, 2**20, 0, handle, 0)
        program.call("cuMemRelease", handle)
    assert allocated_mib(report) == 135
    program.evaluate(f"call('cuMemRetainAllocationHandle', byref(word()), {handles[0]})")
    program.call("cuMemUnmap", handles[0], 2 * (handles[1] - handles[0]))
    assert allocated_mib(report) == 115
    program.call("cuMemRelease", handles[0])
    assert allocated_mib(report) == 100


def test_a_capture_is_neither_changed_nor_spoilt(start):
    program = start(access="irregular")
    program.stub("captured_stream", CAPTURED)
    in_graph = program.allocate(5, "cuMemAllocAsync", CAPTURED)
    program.launch(in_graph, stream=CAPTURED)
    program.call("cuMemFreeAsync", in_graph, CAPTURED)
    assert program.history() == ["pooled 5", "launch on 5", "free #1"]
    assert program.stub("live_events") == 0
    beside = program.allocate(5, "cuMemAllocAsync", 6)
    program.launch(beside, stream=6)
    program.launch(beside, stream=6)
    program.call("cuMemFreeAsync", beside, 6)
    assert program.history() == ["managed 5", "launch on 6", "launch on 6", "await 6", "free #1"]
    program.allocate(5)
    assert "capture spoilt" in program.history(), "the program's own mode is back"


@pytest.mark.parametrize("cause", ["CONCURRENT_MANAGED_ACCESS", "SLICEWISE_PRELOAD_REPORT"])
def test_a_process_that_cannot_overflow_says_so_once_and_keeps_to_its_slice(start, report, capfd, cause):
    if cause == "SLICEWISE_PRELOAD_REPORT":
        report.mkdir()
    program = start()
    program.stub("concurrent_managed_access", cause != "CONCURRENT_MANAGED_ACCESS")
    program.allocate(80)
    assert program.allocate(20) == OUT_OF_MEMORY
    assert program.history() == ["device 80"]
    assert program.memory() == (10, 100)
    assert capfd.readouterr().err.count(cause) == 1


def test_recording_changes_nothing(start, report):
    program = start(record=True)
    first = program.allocate(60)
    program.allocate(200, "cuMemAllocManaged", 1)
    assert program.allocate(31) == OUT_OF_MEMORY
    program.call("cuMemFree", first)
    program.call("cuMemFreeAsync", program.allocate(5, "cuMemAllocAsync", 0), 0)
    program.allocate_pitched(1000, 1024)
    program.launch(first)
    expected = ["device 60", "managed 200", "free #1", "pooled 5", "free #1", "device 1", "launch on 0"]
    assert program.history() == expected
    assert program.memory() == (89, 100)
    assert recorded_allocations(report) == Allocations(peak_mib=260, context_mib=10, count=4, largest_mib=200)


@pytest.mark.parametrize("content", [b"", b"hello\n" * 9000, b"slicew01" + b"\xff" * 9000], ids=len)
def test_a_job_that_overwrites_the_ledger_is_still_capped(start, report, content):
    program = start()
    program.allocate(100)
    report.write_bytes(content)
    assert allocated_mib(report) is None
    assert program.allocate(41) == OUT_OF_MEMORY
    assert allocated_mib(report) == 100


def test_a_file_that_takes_over_the_ledgers_descriptor_is_not_written(start, report, tmp_path):
    program = start()
    program.allocate(100)
    program.evaluate("os.closerange(3, 99)")
    for _ in range(9):
        program.evaluate(f"os.open({str(tmp_path / 'own')!r}, os.O_RDWR | os.O_CREAT)")
    program.allocate(10)
    assert (tmp_path / "own").read_bytes() == b""
    assert allocated_mib(report) == 110
