"""A stand-in for nvidia-cuda-mps-control: `-d` leaves a daemon behind, and `quit` on its input ends that."""

import os
import signal
from contextlib import suppress
from pathlib import Path

NAME = "nvidia-cuda-mps-control"
# The daemon writes its id late, as a process that detaches may.
SCRIPT = f"""#!/bin/sh
folder=$CUDA_MPS_PIPE_DIRECTORY
case $1 in
-d) [ -e "$folder/broken" ] && {{ echo "no driver" >&2; exit 1; }}
    "$0" -f & ;;
-f) echo "$CUDA_VISIBLE_DEVICES" >"$folder/gpu"
    mkfifo "$folder/control.$$"
    echo $$ >"$folder/{NAME}.pid"
    read -r command <"$folder/control.$$"
    rm "$folder/{NAME}.pid" ;;
*)  read -r command
    [ "$command" = quit ] && echo quit >"$folder/control.$(cat "$folder/{NAME}.pid")" ;;
esac
"""


def install(folder: Path) -> str:
    """Gives the PATH on which it is found."""
    (folder / NAME).write_text(SCRIPT)
    (folder / NAME).chmod(0o755)
    return f"{folder}{os.pathsep}{os.environ['PATH']}"


def daemon_pids(folder: Path) -> list[int]:
    return [int(file.read_text()) for file in folder.rglob(f"{NAME}.pid")]


def kill_daemons(folder: Path) -> None:
    for file in folder.rglob(f"{NAME}.pid"):
        with suppress(ProcessLookupError):
            os.kill(int(file.read_text()), signal.SIGKILL)
        file.unlink()
