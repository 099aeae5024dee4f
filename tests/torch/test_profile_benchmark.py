import subprocess
import sys

import pytest

from slicewise_cli.operators.profiling import benchmark, measuring


@pytest.mark.parametrize("job_class", benchmark.STEPS)
def test_each_class_does_its_steps(job_class):
    step, calls = benchmark.step_of(job_class, "cpu", 256), []
    assert benchmark.time_s(lambda: calls.append(step()), 3, lambda: None, warm_up_s=0) > 0
    assert len(calls) == 3


def test_the_command_never_times_the_cpu_in_place_of_a_gpu():
    [built_in] = measuring.benchmarks(["compute"], [], sys.executable, "1m")
    done = subprocess.run(built_in.command, capture_output=True, text=True, env={"CUDA_VISIBLE_DEVICES": ""})
    assert (done.returncode, done.stdout) == (1, "") and "sees no GPU" in done.stderr
