"""`submit` in pipelines and loops of a real shell."""

import os
import shlex
import subprocess
import sys

import pytest

from tests.e2e.cluster import SLICEWISE

SUBMIT = [*SLICEWISE, "submit", "--memory", "1GiB"]


@pytest.fixture
def shell(dev, tmp_path):
    def run(line):
        line = line.replace("SUBMIT", shlex.join(SUBMIT)).replace("PYTHON", sys.executable)
        env = os.environ | {"SLICEWISE_BUS": dev.address}
        return subprocess.run(["bash", "-c", line], capture_output=True, text=True, cwd=tmp_path, env=env)

    return run


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("echo 'print(42)' | SUBMIT -f -- PYTHON -", "42\n"),
        ("echo 'print(42)' | (SUBMIT -f -- PYTHON -u -; true)", "42\n"),
        ("printf 'é $x\\n\\nb' > in; SUBMIT -f -- cat < in", "é $x\n\nb"),
        ("echo a | timeout 90 SUBMIT -f -- sh -c 'cat; echo ${SLICEWISE_STDIN-gone}'", "a\ngone\n"),
        ("echo a | (SUBMIT -f --stdin -- cat; true)", "a\n"),
        ("echo a | SUBMIT -f --no-stdin -- cat", ""),
    ],
)
def test_the_job_reads_what_was_given_to_submit(shell, line, output):
    done = shell(line)
    assert (done.returncode, done.stdout) == (0, output), done.stderr


def test_input_is_as_private_as_the_environment(dev, shell):
    job = dev.client.wait(shell("echo hunter2 | SUBMIT -- wc -c").stdout.strip(), 90)
    assert dev.output(job).strip() == "8" and "hunter2" not in job.model_dump_json()


@pytest.mark.parametrize("producer", ["yes", "printf 'a\\0b'", "printf '\\377'"])
def test_input_that_cannot_travel_is_refused(shell, producer):
    done = shell(f"{producer} | SUBMIT -- cat")
    assert (done.returncode, done.stdout) == (2, "")


@pytest.mark.parametrize("loop", ["{} < list", "cat list | {}"])
def test_a_loop_keeps_its_list(dev, shell, loop):
    body = "while read x; do id=$(SUBMIT -- sh -c 'echo $0; cat' $x -); echo $id; done"
    ids = shell("printf 'a\\nb\\n' > list; " + loop.format(body)).stdout.split()
    assert [dev.output(job) for job in dev.client.wait_all(ids, 90)] == ["a\n", "b\n"]


def test_a_silent_pipe_does_not_keep_submit_waiting(dev):
    with subprocess.Popen([*SUBMIT, "--bus", dev.address, "--", "true"], stdin=subprocess.PIPE) as process:
        assert process.wait(90) == 0


def test_input_that_comes_too_late_fails_a_submit_that_waits(shell):
    producer = "until [ -e begun ]; do sleep 0.1; done; echo a; touch written"
    done = shell(f"({producer}) | SUBMIT -f -- sh -c 'touch begun; until [ -e written ]; do sleep 0.1; done'")
    assert done.returncode == 2 and "--stdin" in done.stderr
