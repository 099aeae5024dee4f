"""The CDI specification: the list of devices that Podman can give to a container."""

import asyncio
import shutil
from pathlib import Path

from slicewise.errors import Unavailable
from slicewise_agent.node.container_runtime import run_client

SPECIFICATION = Path("/var/run/cdi/nvidia.yaml")
"""Where NVIDIA's own service writes it. It overrides any in /etc/cdi."""
PROGRAM = "nvidia-ctk"


class Specification:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._current = False

    def invalidate(self) -> None:
        """After a repartition, even a slice with the same UUID as before may have other device files."""
        self._current = False

    async def refresh(self) -> None:
        async with self._lock:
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
    exit_code, _, cause = run_client(program, "cdi", "generate", *names, f"--output={SPECIFICATION}")
    if exit_code:
        raise Unavailable(f"`{PROGRAM} cdi generate` cannot write {SPECIFICATION}: {cause}")
