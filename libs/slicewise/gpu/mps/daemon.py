"""NVIDIA's MPS control daemon for one GPU. It is found again through its folder, so it outlives the agent."""

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from slicewise.errors import BadInput
from slicewise.gpu.device import GpuError

PROGRAM = "nvidia-cuda-mps-control"
PIPE_VARIABLE = "CUDA_MPS_PIPE_DIRECTORY"
WAIT_S = 5
_FROM_AGENT = ("PATH", "LD_LIBRARY_PATH")
_MAX_FOLDER_BYTES = 107 - len("/control_privileged")
"""A Unix socket's path is limited, and that is the daemon's longest name."""


class Daemon:
    def __init__(self, gpu_uuid: str, folder: Path) -> None:
        if not (program := shutil.which(PROGRAM)):
            raise GpuError(f"--mps needs {PROGRAM} on PATH; install the driver's compute utilities")
        if len(os.fsencode(folder)) > _MAX_FOLDER_BYTES:
            raise BadInput(f"{folder} is too long a path for MPS's sockets; choose a shorter --state")
        try:
            # Whoever can reach the pipes can stop the daemon.
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise BadInput(f"cannot make {folder}: {error.strerror}; choose another --state") from None
        self.folder = folder
        self._program = program
        self._environment = {name: os.environ[name] for name in _FROM_AGENT if name in os.environ} | {
            "CUDA_VISIBLE_DEVICES": gpu_uuid,
            PIPE_VARIABLE: str(folder),
            "CUDA_MPS_LOG_DIRECTORY": str(folder),
        }

    def running(self) -> bool:
        """After a reboot the id in the file may be another program's, or another GPU's daemon's."""
        with suppress(OSError, ValueError, psutil.Error):
            pid = int((self.folder / f"{PROGRAM}.pid").read_text())
            return is_mps(pid) and psutil.Process(pid).environ().get(PIPE_VARIABLE) == str(self.folder)
        return False

    def start(self) -> None:
        if not self.running():
            self._control("start", ["-d"], b"", running=True)

    def stop(self) -> None:
        if self.running():
            self._control("stop", [], b"quit\n", running=False)

    def _control(self, action: str, arguments: list[str], command: bytes, *, running: bool) -> None:
        # A file, since the daemon would hold a pipe open for ever.
        output_file = self.folder / "output.log"
        try:
            with output_file.open("wb") as output:
                status = subprocess.run(
                    [self._program, *arguments],
                    input=command,
                    stdout=output,
                    stderr=output,
                    env=self._environment,
                    cwd="/",
                    start_new_session=True,
                    timeout=WAIT_S,
                ).returncode
            if status == 0 and self._becomes(running):
                return
            cause = " ".join(output_file.read_text(errors="replace").split())[-200:] or "it gave no cause"
        except subprocess.TimeoutExpired:
            cause = f"it did not answer in {WAIT_S} s"
        except OSError as error:
            cause = str(error.strerror)
        raise GpuError(f"the MPS daemon did not {action}: {cause}; see the logs in {self.folder}")

    def _becomes(self, running: bool) -> bool:
        deadline_s = time.monotonic() + WAIT_S
        while self.running() != running:
            if time.monotonic() > deadline_s:
                return False
            time.sleep(0.01)
        return True


def is_mps(pid: int) -> bool:
    """Whether this is a control daemon or its server. Linux cuts their names to the same 15 characters."""
    with suppress(psutil.Error):
        return psutil.Process(pid).name().startswith("nvidia-cuda-mps")
    return False
