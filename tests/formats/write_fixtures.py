"""Writes `tests/fixtures`: `python -m tests.formats.write_fixtures [RELEASE]`

With a release's commit or tag, that code writes every format into a folder of that name.
Without, the working tree writes `current`: its events, and the versions that no release has.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.paths import ROOT

HERE = Path(__file__).parent
FIXTURES = HERE.with_name("fixtures")


def run(script, tree, scratch, *arguments):
    """In a bare environment, so that nothing of this machine's gets into a fixture."""
    paths = os.pathsep.join(str(tree / part) for part in ("", "libs", "services", "tools"))
    environment = {"PYTHONPATH": paths, "PATH": os.defpath, "HOME": str(scratch)}
    command = [sys.executable, script, *arguments]
    return subprocess.run(command, cwd=scratch, env=environment, stdout=subprocess.PIPE, check=True).stdout


def remove(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def drop_what_releases_have(out):
    """Events gain types within a version, and a journal is tested with the bus of its own run."""
    known = [file for file in out.iterdir() if any(FIXTURES.glob(f"*/{file.name}"))]
    has_new_journal = not any(file.name.startswith("journal-") for file in known)
    for file in known:
        if not file.name.startswith(("events-", "bus-") if has_new_journal else "events-"):
            remove(file)


def write(release, scratch):
    out = scratch / "out"
    out.mkdir()
    if release:
        archive = subprocess.run(["git", "archive", release], cwd=ROOT, stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "-x", "-C", scratch], input=archive.stdout, check=True)
    tree = scratch if release else ROOT
    run(tree / "tests" / "formats" / "samples.py", tree, scratch, out)
    remove(folder := FIXTURES / (release or "current"))
    if not release:
        drop_what_releases_have(out)
    shutil.move(out, folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        write(sys.argv[1] if sys.argv[1:] else None, Path(temporary))
