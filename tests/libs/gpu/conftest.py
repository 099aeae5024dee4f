import time
from contextlib import ExitStack

import pytest

from tests.libs.gpu import double
from tests.libs.gpu.double import mps_control
from tests.libs.gpu.double.boards import board


@pytest.fixture(scope="session")
def double_dir(tmp_path_factory):
    return double.build(tmp_path_factory.mktemp("nvml")).parent


@pytest.fixture
def install(double_dir):
    """Gives this process a driver with these GPUs: boards, or names of catalogue models in MIG mode."""
    with ExitStack() as stack:

        def install(*gpus):
            boards = [board(gpu) if isinstance(gpu, str) else gpu for gpu in gpus]
            return stack.enter_context(double.Driver(double.environment_of(double_dir, boards)))

        yield install


@pytest.fixture
def mps_folder(tmp_path_factory, monkeypatch):
    """Puts the stand-in for MPS's control program on PATH. The folder's path is short, for sockets."""
    folder = tmp_path_factory.mktemp("mps")
    monkeypatch.setenv("PATH", mps_control.install(folder))
    yield folder
    mps_control.kill_daemons(folder)


@pytest.fixture
def pauses_s(monkeypatch):
    """The sleeps that were asked for, and not slept."""
    asked = []
    monkeypatch.setattr(time, "sleep", asked.append)
    return asked
