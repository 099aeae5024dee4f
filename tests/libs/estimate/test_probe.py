import json
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest

from slicewise.errors import BadInput, SlicewiseError, Unavailable
from slicewise.estimate.probe import probe
from slicewise.gpu.catalogue import lookup
from slicewise.gpu.device import GpuError
from slicewise.gpu.emulated import EmulatedGpu
from slicewise.gpu.geometry import Slice
from tests.libs.estimate.command import run_command
from tests.libs.preload.rig import library, program_command, stub_driver

# Starts a process that leaves its parent and session and ignores SIGTERM, and writes down both ids.
DETACHING = """
import os, pathlib, signal, sys, time
first = os.getpid()
if os.fork() == 0:
    os.setsid()
    if os.fork() == 0:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        pathlib.Path(sys.argv[1]).write_text(f"{first} {os.getpid()}")
        time.sleep(60)
    os._exit(0)
time.sleep(float(sys.argv[2]))
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt orphans")


def python(script, *arguments):
    return [sys.executable, "-S", "-c", script, *map(str, arguments)]


def wait_for(condition):
    deadline_s = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def survivors(pids_file):
    return [pid for pid in map(int, pids_file.read_text().split()) if psutil.pid_exists(pid)]


@pytest.fixture
def gpu():
    return EmulatedGpu(lookup("L40S-48GB"), "node", 0)


@pytest.fixture
def mig_gpu():
    return EmulatedGpu(lookup("A100-40GB"), "node", 0)


@pytest.fixture
def cuda_program(monkeypatch):
    """A command that runs these lines of tests/libs/preload/program.py on the stub driver."""
    monkeypatch.setenv("SLICEWISE_PRELOAD", str(library()))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stub_driver().parent))
    return lambda *lines: ["sh", "-c", 'echo "$0" | "$@"', "\n".join(lines), *program_command()]


def test_the_preload_library_catches_a_spike_that_no_reading_sees(cuda_program):
    command = cuda_program("allocate(20)", "call('cuMemFree', allocate(900, 'cuMemAllocManaged', 1))")
    found = json.loads(run_command("--probe", "--emulate", "L40S-48GB", "--json", "--", *command))
    assert found["peak_mib"] == 10 + 20 + 900
    assert found["allocations"] == {"peak_mib": 920, "context_mib": 10, "count": 2, "largest_mib": 900}
    assert "Allocations recorded: 2," in run_command("--probe", "--emulate", "L40S-48GB", "--", *command)


def test_an_early_spike_is_not_growth(gpu, cuda_program):
    spike = "call('cuMemFree', allocate(900, 'cuMemAllocManaged', 1))"
    found = probe(cuda_program(spike, "__import__('time').sleep(60)"), gpu, limit_s=2)
    assert (found.peak_mib, found.rising, found.finished) == (910, False, False)


def test_the_drivers_reading_stands_where_it_is_higher(gpu, cuda_program):
    found = probe(cuda_program("allocate(1)", "len((b'x' * (80 << 20), __import__('time').sleep(0.3)))"), gpu)
    assert found.peak_mib > 80
    assert found.allocations.peak_mib == 1


def test_a_passing_peak_is_caught(gpu):
    found = probe(python("import time; x = b'x' * (100 << 20); time.sleep(0.5); del x; time.sleep(0.2)"), gpu)
    assert 100 < found.peak_mib < 130
    assert found.finished and not found.rising


def test_a_steady_command_is_stopped_at_the_limit(gpu):
    found = probe(python("import time; x = b'x' * (50 << 20); time.sleep(60)"), gpu, limit_s=2)
    assert 2 <= found.duration_s < 4
    assert not found.finished and not found.rising
    assert gpu.inspect().slices[0].pids == ()


def test_growth_is_reported(gpu):
    script = "import time\nx = []\nfor _ in range(200): x.append(b'x' * (2 << 20)); time.sleep(0.05)"
    assert probe(python(script), gpu, limit_s=1.5).rising


@linux_only
@pytest.mark.parametrize("lasts_s", [0.7, 60])
def test_no_process_outlives_the_probe(gpu, tmp_path, lasts_s):
    probe(python(DETACHING, tmp_path / "pids", lasts_s), gpu, limit_s=1.5)
    assert survivors(tmp_path / "pids") == []


@linux_only
def test_no_process_outlives_a_killed_probe(tmp_path):
    pids = tmp_path / "pids"
    script = (
        "import sys; from slicewise.estimate.probe import probe; "
        "from slicewise.gpu import catalogue, emulated; "
        "probe(sys.argv[1:], emulated.EmulatedGpu(catalogue.lookup('L40S-48GB'), 'node', 0))"
    )
    with subprocess.Popen([sys.executable, "-c", script, *python(DETACHING, pids, 60)]) as prober:
        wait_for(lambda: pids.exists() and pids.read_text())
        assert len(survivors(pids)) == 2
        prober.kill()
    wait_for(lambda: not survivors(pids))


def test_the_command_ends_when_the_gpu_fails(gpu, tmp_path, monkeypatch):
    pid = tmp_path / "pid"

    def fail_once_running(device):
        if pid.exists() and pid.read_text():
            raise GpuError("the GPU is lost")
        return 0

    monkeypatch.setattr(gpu, "memory_used_mib", fail_once_running)
    with pytest.raises(GpuError, match="lost"):
        probe(["sh", "-c", f"echo $$ > {pid}; exec sleep 60"], gpu)
    assert survivors(pid) == []


def test_the_largest_idle_slice_is_used_and_nothing_is_changed(mig_gpu, capfd):
    for slice_ in (Slice("1g.5gb", 0), Slice("2g.10gb", 2), Slice("3g.20gb", 4)):
        mig_gpu.create(slice_)
    before = mig_gpu.inspect()
    with subprocess.Popen(["sh", "-c", "cat; true"], stdin=subprocess.PIPE) as neighbour:
        mig_gpu.attach(before.slices[2].device, neighbour.pid)
        wait_for(lambda: mig_gpu.inspect().slices[2].pids)
        found = probe(
            python("import os, time; print(os.environ['CUDA_VISIBLE_DEVICES']); time.sleep(0.4)"), mig_gpu
        )
        assert neighbour.poll() is None
    assert found.device == before.slices[1].device
    assert capfd.readouterr() == ("", f"{found.device}\n")
    assert mig_gpu.inspect() == before


def test_no_slice_is_cut_for_a_probe(mig_gpu):
    with pytest.raises(Unavailable, match="has no slice"):
        probe(["true"], mig_gpu)


def test_a_busy_or_troubled_gpu_is_refused(gpu, monkeypatch):
    state = gpu.inspect()
    monkeypatch.setattr(gpu, "inspect", lambda: replace(state, slices=(replace(state.slices[0], pids=(1,)),)))
    with pytest.raises(Unavailable, match="no idle slice"):
        probe(["true"], gpu)
    monkeypatch.setattr(gpu, "inspect", lambda: replace(state, problem="it awaits a reboot"))
    with pytest.raises(Unavailable, match="awaits a reboot"):
        probe(["true"], gpu)


@pytest.mark.parametrize(("script", "message"), [("exit 3", "status 3"), ("kill -9 0", "killed by signal 9")])
def test_a_failed_command_gives_no_estimate(gpu, script, message):
    with pytest.raises(SlicewiseError, match=message):
        probe(["sh", "-c", script], gpu)


def test_a_command_that_never_uses_the_gpu_gives_no_estimate(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "memory_used_mib", lambda device: 300)
    with pytest.raises(SlicewiseError, match="used no GPU memory"):
        probe(["true"], gpu)


@pytest.mark.parametrize(
    ("command", "limit_s", "message"),
    [([], 1, "no command"), (["no-such-program"], 1, "no such program"), (["true"], 7200, "at most 3600 s")],
)
def test_bad_input_starts_nothing(gpu, command, limit_s, message):
    with pytest.raises(BadInput, match=message):
        probe(command, gpu, limit_s=limit_s)
