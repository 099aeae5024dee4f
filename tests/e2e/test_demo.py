"""The demo, on both buses, and from an installation outside the checkout."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import missing
from tests.e2e.cluster import SLICEWISE

ROOT = Path(__file__).parent.parent.parent


def check_demo(command, folder):
    done = subprocess.run([*command, "demo", "--json"], capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "EMULATED" in done.stderr
    figures = json.loads(done.stdout)
    sliced, baseline = figures["sliced"], figures["job-per-gpu"]
    assert (sliced["succeeded"], sliced["early_restarts"], sliced["ooms"]) == (12, 1, 0), done.stderr
    assert (baseline["succeeded"], baseline["early_restarts"]) == (12, 0)


@pytest.fixture
def uv():
    return os.environ.get("UV") or shutil.which("uv") or missing("uv is not on the path; run `make test`")


def install(uv, requirement, folder):
    subprocess.run([uv, "venv", "-q", "--python", SLICEWISE[0], folder / "venv"], check=True)
    subprocess.run(
        [uv, "pip", "install", "-q", "--python", folder / "venv", requirement], check=True, cwd=folder
    )
    return str(folder / "venv/bin/slicewise")


@pytest.mark.timeout(400)
def test_from_a_wheel_on_the_embedded_bus(uv, tmp_path):
    subprocess.run([uv, "build", "-q", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    check_demo([install(uv, wheel, tmp_path)], tmp_path)


@pytest.mark.timeout(400)
def test_from_a_git_url_on_kafka(uv, tmp_path, kafka_address):
    """From a new repository of the working tree, so that it tests what is there and not the last commit."""
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Snapshot"]):
        subprocess.run([*git, *step], check=True)
    check_demo([install(uv, f"git+file://{source}", tmp_path), "--bus", kafka_address], tmp_path)
