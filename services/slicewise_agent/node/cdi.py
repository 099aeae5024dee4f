"""The list of devices that Podman can give to a container. A repartition outdates it."""

import asyncio
import shutil
import subprocess
from pathlib import Path

from slicewise.errors import Unavailable
from slicewise_agent.node.container_runtime import MAX_ANSWER_S, client_environment

SPECIFICATION = Path("/var/run/cdi/nvidia.yaml")
"""Where NVIDIA's own service writes it. It overrides any in /etc/cdi."""
PROGRAM = "nvidia-ctk"


class DeviceList:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._current = False

    def outdate(self) -> None:
        """Even a slice with the same UUID as before may have other device files."""
        self._current = False

    async def refresh(self) -> None:
        async with self._turn:
            if self._current:
                return
            self._current = True
            try:
                await asyncio.to_thread(_generate)
            except BaseException:
                self._current = False
                raise


def _generate() -> None:
    if not (program := shutil.which(PROGRAM)):
        raise Unavailable(f"{PROGRAM} is not on the agent's PATH; install the NVIDIA Container Toolkit")
    names = ["--device-name-strategy=index", "--device-name-strategy=uuid"]
    try:
        subprocess.run(
            [program, "cdi", "generate", *names, f"--output={SPECIFICATION}"],
            env=client_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=MAX_ANSWER_S,
            check=True,
        )
    except (OSError, subprocess.SubprocessError) as error:
        cause = " ".join(str(getattr(error, "stderr", None) or error).split())[-300:]
        raise Unavailable(f"`{PROGRAM} cdi generate` cannot write {SPECIFICATION}: {cause}") from None
