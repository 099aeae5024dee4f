import ast
import importlib.util
import json
import math
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

import slicewise
from slicewise.units import MIB

SOURCE = Path(slicewise.__file__).with_name("job.py")


@pytest.fixture
def clock():
    return SimpleNamespace(now_s=0.0)


@pytest.fixture
def job(clock):
    """The module as a new process would have it, on a clock that the test moves."""
    spec = importlib.util.spec_from_file_location("fresh_job", SOURCE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.time = SimpleNamespace(monotonic=lambda: clock.now_s)
    return module


@pytest.fixture
def report_file(tmp_path, monkeypatch):
    path = tmp_path / "attempt" / "report.json"
    path.parent.mkdir()
    monkeypatch.setenv("SLICEWISE_REPORT_FILE", str(path))
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    return path


@pytest.fixture
def run(tmp_path):
    """Runs code in an interpreter that has this one file of slicewise, as the agent arranges."""
    (tmp_path / "slicewise").mkdir()
    shutil.copy(SOURCE, tmp_path / "slicewise")

    def run(code, job_id="j1"):
        prelude = (
            "import os, signal, sys, threading\n"
            "from slicewise import job\n"
            "def ask(): os.kill(os.getpid(), signal.SIGUSR1)\n"
        )
        env = {"PYTHONPATH": str(tmp_path)} | ({"SLICEWISE_JOB_ID": job_id} if job_id else {})
        command = [sys.executable, "-Sc", prelude + textwrap.dedent(code)]
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return run


def read(path):
    return json.loads(path.read_text())


def pretend_torch(monkeypatch, *, initialised, memory_reserved=lambda: 300 * MIB):
    cuda = SimpleNamespace(
        is_initialized=lambda: initialised,
        max_memory_allocated=lambda: 200 * MIB,
        memory_reserved=memory_reserved,
    )
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))


def test_a_report_holds_progress_and_the_allocators_figures(job, report_file):
    job.report(1, 4, allocated_mib=99.2, reserved_mib=128)
    assert read(report_file) == {
        "version": 1,
        "done": 1,
        "progress": 0.25,
        "allocated_mib": 100,
        "reserved_mib": 128,
    }
    assert list(report_file.parent.iterdir()) == [report_file]


def test_a_reader_of_the_old_report_is_not_disturbed_by_the_next(job, report_file, clock):
    job.report(1, 4)
    with report_file.open() as old:
        clock.now_s += 1
        job.report(2, 4)
        assert (json.load(old)["progress"], read(report_file)["progress"]) == (0.25, 0.5)


def test_about_five_reports_a_second_are_written(job, report_file, clock):
    written = set()
    for step in range(2000):
        clock.now_s = step / 1000
        job.report(step, 2000)
        written.add(read(report_file)["progress"])
    assert len(written) == 10


@pytest.mark.parametrize("odd", [None, -1, math.nan, math.inf, 10**400, "many", object(), [1]])
def test_odd_values_are_left_out(job, report_file, clock, odd):
    job.report(odd, 10, allocated_mib=odd, reserved_mib=5)
    assert read(report_file) == {"version": 1, "reserved_mib": 5}
    clock.now_s += 1
    job.report(1, odd, allocated_mib=5, reserved_mib=odd)
    assert read(report_file) == {"version": 1, "done": 1, "allocated_mib": 5}


@pytest.mark.parametrize(("done", "total", "progress"), [(0, 5, 0), (7, 5, 1), (0, 0, None), (1, -1, None)])
def test_progress_stays_between_nothing_and_all(job, report_file, done, total, progress):
    job.report(done, total)
    assert read(report_file).get("progress") == progress


def test_reporting_goes_on_once_the_folder_is_back(job, report_file, clock):
    report_file.parent.rmdir()
    job.report(1, 4)
    report_file.parent.mkdir()
    clock.now_s += 1
    job.report(2, 4)
    assert read(report_file)["progress"] == 0.5


def test_a_write_that_fails_keeps_the_last_report_and_the_job(run, report_file):
    done = run(f"""
        import resource, time
        os.environ["SLICEWISE_REPORT_FILE"] = {str(report_file)!r}
        job.report(1, 4)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5, 5))
        time.sleep(0.25)
        job.report(2, 4)
    """)
    assert (done.returncode, done.stderr) == (0, "")
    assert [read(path)["progress"] for path in report_file.parent.iterdir()] == [0.25]


@pytest.mark.parametrize(("rank", "writes"), [("0", True), ("1", False)])
def test_only_the_first_local_rank_writes(job, report_file, monkeypatch, rank, writes):
    monkeypatch.setenv("LOCAL_RANK", rank)
    job.report(1, 2)
    assert report_file.exists() == writes


def test_pytorchs_allocator_gives_what_the_caller_does_not(job, report_file, monkeypatch):
    pretend_torch(monkeypatch, initialised=True)
    job.report(1, 2, reserved_mib=250)
    assert read(report_file) == {
        "version": 1,
        "done": 1,
        "progress": 0.5,
        "allocated_mib": 200,
        "reserved_mib": 250,
    }


@pytest.mark.parametrize(
    "torch", [{"initialised": False}, {"initialised": True, "memory_reserved": lambda: 1 / 0}]
)
def test_an_unused_or_broken_allocator_leaves_the_progress(job, report_file, monkeypatch, torch):
    pretend_torch(monkeypatch, **torch)
    job.report(1, 2)
    assert read(report_file) == {"version": 1, "done": 1, "progress": 0.5}


def test_the_signal_saves_once_at_the_next_report_and_exits(run):
    done = run("""
        job.on_checkpoint(lambda: (job.report(2, 3), print("saved")))
        job.report(1, 3)
        ask(); ask()
        print("step finished")
        try:
            job.report(2, 3)
            print("went on")
        finally:
            print("tidied")
    """)
    assert (done.returncode, done.stdout) == (75, "step finished\nsaved\ntidied\n")
    assert "saved a checkpoint" in done.stderr


def test_a_save_that_fails_is_not_called_a_checkpoint(run):
    done = run("job.on_checkpoint(lambda: 1 / 0); ask(); job.report(1, 2)")
    assert done.returncode == 1
    assert "ZeroDivisionError" in done.stderr and "saved a checkpoint" not in done.stderr


def test_a_forked_worker_neither_saves_nor_dies(run):
    done = run("""
        job.on_checkpoint(lambda: print("saved"))
        if os.fork() == 0:
            ask()
            job.report(1, 2)
            print("worker lives", flush=True)
            os._exit(0)
        os.wait()
        job.report(1, 2)
    """)
    assert (done.returncode, done.stdout) == (0, "worker lives\n")


def test_a_report_from_another_thread_ends_the_whole_process(run):
    done = run("""
        job.on_checkpoint(lambda: print("saved"))
        ask()
        worker = threading.Thread(target=job.report, args=(1, 2))
        worker.start(); worker.join()
        print("went on")
    """)
    assert (done.returncode, done.stdout) == (75, "saved\n")


def test_asking_from_another_thread_warns(run):
    done = run("threading.Thread(target=job.on_checkpoint, args=(print,)).start()")
    assert "main thread" in done.stderr and "Traceback" not in done.stderr


def test_outside_slicewise_nothing_is_written_and_the_signal_is_left_alone(run, tmp_path):
    done = run("job.on_checkpoint(print); job.report(1, 2); ask()", job_id=None)
    assert (done.returncode, done.stderr) == (-signal.SIGUSR1, "")
    assert list(tmp_path.iterdir()) == [tmp_path / "slicewise"]


def test_a_part_that_cannot_be_saved_is_refused_at_the_start(job):
    with pytest.raises(TypeError, match="steps cannot be saved"):
        job.loop(range(3), "state.pt", steps=3)


@pytest.mark.parametrize(("attempt", "wanted"), [("1", None), ("2", "checkpoint-10")])
def test_the_trainer_resumes_from_this_jobs_latest_whole_checkpoint(
    job, tmp_path, monkeypatch, attempt, wanted
):
    monkeypatch.setenv("SLICEWISE_JOB_ID", "mine")
    monkeypatch.setenv("SLICEWISE_ATTEMPT", attempt)
    for step, owner in {9: "mine", 10: "mine", 11: None, 12: "theirs", "best": "mine"}.items():
        (tmp_path / f"checkpoint-{step}").mkdir()
        if owner:
            (tmp_path / f"checkpoint-{step}" / "slicewise-job").write_text(owner)
    assert job.trainer_checkpoint(tmp_path) == (wanted and str(tmp_path / wanted))
    assert job.trainer_checkpoint(tmp_path / "absent") is None


def test_the_file_has_the_grammar_of_python_3_8_and_imports_only_what_it_should():
    tree = ast.parse(SOURCE.read_text(), feature_version=(3, 8))
    imported = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    imported |= {name.name for node in ast.walk(tree) if isinstance(node, ast.Import) for name in node.names}
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names == {
        "torch",
        "transformers",
    }
