"""Slicewise in an empty environment, outside the checkout."""

import os
import shutil
import subprocess
import sys

from tests.conftest import missing
from tests.paths import ROOT


def install(requirement, folder):
    """Gives the path of the command."""
    _uv("venv", "--python", sys.executable, folder / "venv")
    _uv("pip", "install", "--python", folder / "venv", requirement, cwd=folder)
    return folder / "venv/bin/slicewise"


def install_wheel(folder):
    _uv("build", "--wheel", "--out-dir", folder, ROOT)
    [wheel] = folder.glob("*.whl")
    return install(wheel, folder)


def _uv(*arguments, cwd=None):
    uv = os.environ.get("UV") or shutil.which("uv") or missing("uv is not on the path; run `make test`")
    subprocess.run([uv, "--quiet", *arguments], check=True, cwd=cwd)
