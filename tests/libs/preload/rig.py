"""Builds the library and the stub driver once, and runs programs on them."""

import ast
import atexit
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from slicewise.preload.build import build, find_headers
from tests.conftest import missing
from tests.paths import ROOT

HERE = Path(__file__).parent
CUDA = ROOT / ".cache/cuda"
OUT_OF_MEMORY = -2


@cache
def folder():
    made = Path(tempfile.mkdtemp(prefix="slicewise-preload-"))
    atexit.register(shutil.rmtree, made)
    return made


def headers():
    if sys.platform != "linux" or not CUDA.is_dir() or not shutil.which("cc"):
        missing(
            "the preload library's tests need Linux, `cc`, and NVIDIA's headers, which `make test` fetches"
        )
    return find_headers(CUDA)


@cache
def library():
    build(folder() / "preload.so", headers())
    return folder() / "preload.so"


@cache
def compiled(source, output, *flags):
    path = folder() / output
    path.parent.mkdir(exist_ok=True)
    warnings = ["-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter"]
    command = ["cc", *warnings, "-pthread", "-isystem", headers(), "-o", path, HERE / source, *flags]
    subprocess.run(command, check=True)
    return path


def stub_driver(*, cuda_11=False):
    output, define = ("11/libcuda.so.1", ["-DCUDA_11"]) if cuda_11 else ("libcuda.so.1", [])
    return compiled(
        "stub.c", output, "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic-functions", *define
    )


def program_command(route="v2"):
    return [sys.executable, "-IS", str(HERE / "program.py"), route]


class Program:
    """A running program.py. `program.allocate(5)` runs `allocate(5)` in it."""

    def __init__(self, variables, route, driver):
        self.process = subprocess.Popen(
            program_command(route),
            env=os.environ | variables | {"LD_LIBRARY_PATH": str(driver.parent)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def evaluate(self, expression):
        print(expression, file=self.process.stdin, flush=True)
        return ast.literal_eval(self.process.stdout.readline())

    def __getattr__(self, name):
        return lambda *arguments, **options: self.evaluate(f"{name}(*{arguments!r}, **{options!r})")
