"""`slicewise.job` under real services, in an interpreter that has nothing installed."""

import re
import subprocess
import sys

import pytest

from tests.e2e.cluster import Cluster
from tests.paths import ROOT

GROWING = ROOT / "examples/growing.py"
BARE_PYTHON = [sys.executable, "-S"]


@pytest.fixture
def cluster(tmp_path):
    with Cluster(str(tmp_path / "state"), tmp_path) as cluster:
        yield cluster.start_dev()


def test_a_growing_job_saves_is_restarted_early_and_resumes(cluster, tmp_path):
    alone = subprocess.run([*BARE_PYTHON, GROWING], env={}, cwd=tmp_path, capture_output=True, text=True)
    assert "No module named 'slicewise'" in alone.stderr

    command = [*BARE_PYTHON, str(GROWING), "--step-s", "0.03"]
    job = cluster.run(command, checkpoints=True, workdir=str(tmp_path), env={})
    assert [attempt.outcome for attempt in job.history] == ["restarted", "succeeded"]
    first, second = job.history
    assert first.peak_mib < first.place.memory_mib < second.peak_mib < second.place.memory_mib
    output = cluster.output(job)
    [saved] = re.findall(r"saved at step (\d+)", output)
    assert re.findall(r"starting at step (\d+)", output) == ["0", saved]
    assert output.endswith("finished 500 steps\n")
