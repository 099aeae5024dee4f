"""Every way to the driver leads through the library, and nothing else is disturbed."""

import os
import subprocess
import sys

import pytest

from slicewise.preload import allocated_mib, recorded_allocations
from tests.libs.preload.rig import CUDA, OUT_OF_MEMORY, compiled, stub_driver

ROUTES = {"dlsym": 0, "v1": 0, "v2": 0, "v2-per-thread": 2}


def run(command, variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(("route", "default_stream"), ROUTES.items())
def test_allocations_become_managed_by_every_route(start, report, route, default_stream):
    program = start(route)
    plain = program.allocate(100)
    assert program.allocate_pitched(1000, 10 * 1024) == 1024
    ordered = program.allocate(20, "cuMemAllocAsync", 0)
    assert program.history() == ["managed 100", "managed 10", "managed 20"]
    assert program.memory() == (10, 150)
    assert allocated_mib(report) == 130
    assert program.call("cuMemFreeAsync", ordered, 0) == program.call("cuMemFree", plain) == 0
    assert program.history() == [f"await {default_stream}", "free #3", "free #1"]
    assert allocated_mib(report) == 10


@pytest.mark.parametrize("how", ["cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel", "buffer"])
@pytest.mark.parametrize(("route", "default_stream"), [("dlsym", 0), ("v2-per-thread", 2)])
def test_every_kind_of_launch_is_seen_and_keeps_its_stream(start, route, default_stream, how):
    program = start(route, access="regular")
    first, second = program.allocate(5), program.allocate(5)
    assert program.launch(first, how=how) == program.launch(second, how=how, stream=8) == 0
    assert program.history()[2:] == [
        *(f"prefetch #1 on {default_stream}", f"launch on {default_stream}"),
        *("prefetch #2 on 8", "launch on 8"),
    ]


def test_older_and_future_signatures_pass_untouched(start):
    program = start()
    assert program.evaluate("[look_up('cuMemAlloc', version)() for version in (3000, 99000)]") == [0, 0]
    assert program.history() == ["other signature"] * 2


def test_what_the_driver_lacks_stays_missing(start):
    assert start().evaluate("look_up('cuMemAllocAsync', 11000), look_up('cuNothing')") == (None, None)
    old = start("v1", cuda_11=True)
    assert not old.evaluate("hasattr(driver, 'cuGetProcAddress_v2')")
    assert not old.evaluate("hasattr(ctypes.CDLL('libm.so.6'), 'cuMemAlloc_v2')")


def test_a_driver_without_prefetch_still_overflows(start):
    program = start("v1", cuda_11=True, access="sharing")
    address = program.allocate(120)
    assert program.launch(address) == program.launch(address, how="buffer") == 0
    assert program.allocate(21) == OUT_OF_MEMORY
    assert program.history()[:3] == ["managed 120", "launch on 0", "launch on 0"]


@pytest.mark.parametrize(
    ("access", "flags"), [("sharing", []), ("irregular", ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"])]
)
def test_a_linked_program_keeps_its_account_through_threads_and_forks(overflow, report, access, flags):
    program = compiled("linked.c", f"linked-{access}", str(stub_driver()), *flags)
    output = run([program], overflow(access) | {"LD_LIBRARY_PATH": str(stub_driver().parent)})
    assert output == "140 of 150 MiB free\n"
    assert recorded_allocations(report).peak_mib in (45, 90, 135)


def test_nvidias_runtime_is_handed_the_hooks(start):
    """It cannot finish starting on the stub, but by then it has stored every function that it will use."""
    program = start()
    runtime = next(CUDA.glob("nvidia/*/lib/libcudart.so.*"))
    program.evaluate(f"ctypes.CDLL({str(runtime)!r}).cudaFree(None)")
    maps = program.evaluate("open('/proc/self/maps').read().splitlines()")
    last = max(index for index, line in enumerate(maps) if "libcudart" in line)
    # Its data, and the anonymous part that follows.
    low, high = int(maps[last].split("-")[0], 16), int(maps[last + 1].split()[0].split("-")[1], 16)
    stored = set(program.evaluate(f"list((word * {(high - low) // 8}).from_address({low}))"))
    for name in (
        "cuMemAlloc_v2",
        "cuMemFree_v2",
        "cuMemAllocAsync_ptsz",
        "cuLaunchKernel",
        "cuLaunchKernel_ptsz",
    ):
        assert program.evaluate(f"ctypes.cast(ctypes.CDLL(None).{name}, ctypes.c_void_p).value") in stored


def test_a_program_without_cuda_is_left_alone(overflow, report):
    script = "import ctypes, sqlite3; print(hasattr(ctypes.CDLL('libm.so.6'), 'cuMemAlloc_v2'))"
    assert (
        run(["sh", "-c", f'"$0" -IS -c "{script}" | cat', sys.executable], overflow("sharing")) == "False\n"
    )
    assert not report.exists()


def test_another_preloaded_library_still_finds_the_next_function(overflow):
    wrapper = compiled("wrapper.c", "wrapper.so", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-ldl")
    command = [sys.executable, "-IS", "-c", "import os; print(os.getppid())"]
    assert run(command, overflow(existing_preload=str(wrapper))) == f"{-os.getpid()}\n"
