"""The examples that need PyTorch, run as the manual says."""

import os
import re
import subprocess
import sys
import time

import pytest

from tests.e2e.cluster import Cluster, eventually
from tests.paths import ROOT

hub = pytest.importorskip("huggingface_hub")

EXAMPLES = ROOT / "examples"
SMALLEST_SLICE_MIB = 4864
# Keys and values, in distilgpt2's 6 layers of 768 floats, for the example's 64 texts of 160 tokens.
CACHE_MIB = 2 * 6 * 768 * 4 * 64 * 160 / 2**20


def example(name, *arguments):
    return [sys.executable, str(EXAMPLES / name), *arguments]


def output_of(command, folder):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def peak_resident_mib_and_duration_s(command):
    began_s = time.monotonic()
    with subprocess.Popen(command) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), time.monotonic() - began_s


def test_the_plain_loop_learns(tmp_path):
    output = output_of(example("train_torch.py", "--epochs", "3"), tmp_path)
    assert float(re.search(r"accuracy (\S+)", output)[1]) > 0.95


def test_the_trainer_learns(tmp_path):
    output = output_of(example("train_trainer.py", "--steps", "100"), tmp_path)
    assert float(re.search(r"loss (\S+) after 100 steps", output)[1]) < 1


@pytest.mark.timeout(900)
def test_generation_is_restarted_before_its_cache_fills_the_slice(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    hub.hf_hub_download("distilbert/distilgpt2", "model.safetensors")
    loaded_mib, loading_s = peak_resident_mib_and_duration_s(example("generate.py", "--tokens", "2"))
    # Builds of PyTorch differ widely in size, so the slice is made to hold this one and part of the cache.
    scale = SMALLEST_SLICE_MIB / (loaded_mib + 0.7 * CACHE_MIB)
    with Cluster(str(tmp_path / "state"), tmp_path) as cluster:
        gpus = ["--emulate", "1xA100-40GB", "--memory-scale", str(scale)]
        # Growth counts as start-up for five restart times, which must cover importing PyTorch.
        cluster.start("dev", "dev", *gpus, "--restart-s", str(loading_s / 5), "--state", str(cluster.state))
        eventually(cluster.client.nodes)
        job = cluster.client.wait(cluster.client.submit(example("generate.py"), restart="early"), 800)
        print(cluster.cli("explain", job.id).stdout)
        assert [attempt.outcome for attempt in job.history] == ["restarted", "succeeded"]
        first, second = job.history
        assert first.peak_mib > loaded_mib * scale, "it was restarted while loading, not for its cache"
        assert first.peak_mib < first.place.memory_mib < second.peak_mib < second.place.memory_mib
        assert cluster.output(job).count("generated 160 tokens for each of 64 texts") == 1
