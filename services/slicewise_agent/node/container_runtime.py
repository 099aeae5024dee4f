"""Docker and Podman: finding one, and what to tell it. `supervisor/container.py` runs the commands."""

import csv
import io
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from slicewise.errors import BadInput, Unavailable
from slicewise_agent.node.cgroups import cpu_shares
from slicewise_agent.node.limits import Limits
from slicewise_agent.node.users import User
from slicewise_agent.supervisor.container import is_removed, removal

RUNTIMES = ("docker", "podman")
MAX_ANSWER_S = 30
MAX_VARIABLE_BYTES = 60_000
"""Both read their file of variables in lines of at most 64 KiB."""
_DOCKER_SOCKET = "/var/run/docker.sock"
_FOR_CLIENT = re.compile(
    r"PATH|HOME|TMPDIR|(XDG|DOCKER|CONTAINERS?|REGISTRY|SSL_CERT|DBUS)_\w+|(?i:(https?|no)_proxy)"
)
_MEANINGLESS_TO_CLIENT = "SLICEWISE_"
"""Only these may pass through the client's own environment, the one way for a value of several lines."""
# NVIDIA's hooks run as root, and read these from the container's environment.
_STEERS_HOOKS = re.compile(r"(LD|DOCKER_RESOURCE)_\w+|NVIDIA_(?!DRIVER_CAPABILITIES$|TF32_OVERRIDE$)\w+")


@dataclass(frozen=True)
class Traits:
    rootless: bool
    inherits_cgroups: bool
    """Its containers can stay in the control groups of the client that starts them."""
    needs_configuration: bool = True
    """Whether its client needs its own configuration to find the engine."""


@dataclass(frozen=True)
class Runtime:
    name: str
    program: str

    def traits(self) -> Traits:
        """Slow, since it asks the runtime."""
        exit_code, answer, complaint = self._ask(["info", "--format={{json .}}"])
        try:
            info = orjson.loads(answer)
            if self.name == "podman":
                return Traits(
                    info["host"]["security"]["rootless"], info["host"]["ociRuntime"]["name"] == "crun"
                )
            if not (exit_code or info.get("ServerErrors")):
                rootless = "name=rootless" in (info.get("SecurityOptions") or ())
                return Traits(
                    rootless, False, info.get("ClientInfo", {}).get("Context", "default") != "default"
                )
        except (ValueError, LookupError, TypeError):
            pass
        cause = " ".join(complaint.split())[-300:] or "it gave no cause"
        raise Unavailable(f"`{self.name} info` fails ({cause}); mend that, or give the agent --runtime none")

    def remove(self, container: str) -> bool:
        """Whether it is gone."""
        return is_removed(*self._ask(removal(container))[::2])

    def _ask(self, arguments: list[str]) -> tuple[int, str, str]:
        try:
            done = subprocess.run(
                [self.program, *arguments],
                env=client_environment(),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=MAX_ANSWER_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            return 1, "", str(error)
        return done.returncode, done.stdout, done.stderr


def find_runtime(choice: str | None) -> Runtime | None:
    """It runs nothing, so that an agent starts as fast with a runtime as without."""
    if choice == "none":
        return None
    if choice is None:
        has_daemon = "DOCKER_HOST" in os.environ or os.access(_DOCKER_SOCKET, os.W_OK)
        return (_installed("docker") if has_daemon else None) or _installed("podman")
    if choice not in RUNTIMES:
        raise BadInput(f"--runtime must be docker, podman or none, not {choice[:40]!r}")
    if not (runtime := _installed(choice)):
        raise BadInput(f"{choice} is not on the agent's PATH; install it, or give --runtime none")
    return runtime


def _installed(name: str) -> Runtime | None:
    if not (program := shutil.which(name)):
        return None
    # The package podman-docker installs a `docker` that is Podman.
    with Path(program).open("rb") as file:
        head = file.read(1024)
    is_podman = head.startswith(b"#!") and b"/usr/bin/podman" in head
    return Runtime("podman" if is_podman else name, str(Path(program).absolute()))


def client_environment() -> dict[str, str]:
    """From the agent's. Nothing of a job's is in it."""
    return {name: value for name, value in os.environ.items() if _FOR_CLIENT.fullmatch(name)}


def admissible(env: Mapping[str, str]) -> dict[str, str]:
    """The submitted variables that a container can be given."""
    return {
        name: value
        for name, value in env.items()
        if re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII)
        and not _STEERS_HOOKS.fullmatch(name)
        and (_fits_a_line(name, value) or name.startswith(_MEANINGLESS_TO_CLIENT))
    }


def _fits_a_line(name: str, value: str) -> bool:
    return not re.search("[\r\n]", value) and len(f"{name}={value}".encode()) <= MAX_VARIABLE_BYTES


@dataclass(frozen=True)
class Container:
    runtime: Runtime
    traits: Traits
    name: str
    image: str
    user: User | None
    devices: Sequence[str]
    """None of an emulated GPU."""
    workdir: str
    mounts: Sequence[tuple[str, str, bool]]
    """Source, target, and whether it may be written."""
    limits: Limits | None

    def order(self, env: dict[str, str], left_out: Collection[str], pin: str | None) -> dict[str, Any]:
        """The part of a supervisor's order that a container changes."""
        env = self._environment(env)
        lines = {name: value for name, value in env.items() if _fits_a_line(name, value)}
        passed = {name: env[name] for name in env.keys() - lines if name.startswith(_MEANINGLESS_TO_CLIENT)}
        return {"env": lines, "container": self._plan(left_out, pin) | {"passed": passed}}

    def _plan(self, left_out: Collection[str], pin: str | None) -> dict[str, Any]:
        podman = self.runtime.name == "podman"
        names = ", ".join(map(ascii, sorted(left_out)))
        return {
            "program": self.runtime.program,
            "env": client_environment(),
            "name": self.name,
            "image": self.image,
            # Without it Podman takes `dir:` or `oci-archive:` as leave to read the node's files, as root.
            "source": f"docker://{self.image}" if podman else self.image,
            # Docker would hand the job the proxies of the agent's configuration, with their passwords.
            "create": ["create"] if self.traits.needs_configuration else ["--config=/nonexistent", "create"],
            "options": [*self._common(), *(self._for_podman() if podman else self._for_docker())],
            "start": ["start", "--attach", *(["--sig-proxy=false"] if podman else [])],
            "pin": pin,
            "notice": f"slicewise: these variables do not enter a container: {names}\n" if names else "",
        }

    def _environment(self, env: dict[str, str]) -> dict[str, str]:
        """An image may ask for all GPUs, and NVIDIA's hook would obey. Only Docker's come through it."""
        through_hook = self.runtime.name == "docker" and self.devices
        return env if through_hook else env | {"NVIDIA_VISIBLE_DEVICES": "void"}

    def _common(self) -> Iterator[str]:
        yield from (f"--name={self.name}", "--pull=never", "--init", "--entrypoint=", "--no-healthcheck")
        yield from ("--cap-drop=all", "--security-opt=no-new-privileges", "--security-opt=label=disable")
        # A gang's members and a notebook must be reachable at the node's address.
        yield from ("--network=host", "--log-driver=none", "--stop-timeout=0", f"--workdir={self.workdir}")
        for source, target, writable in self.mounts:
            fields = ["type=bind", f"source={source}", f"target={target}"]
            yield f"--mount={_csv(fields if writable else [*fields, 'readonly'])}"
        yield from self._identity()
        if self.limits:
            # PyTorch's data loaders outgrow the usual 64 MiB at once.
            yield f"--shm-size={self.limits.shared_memory_mib}m"
            yield f"--oom-score-adj={self.limits.oom_score_adj}"
            if not self.traits.inherits_cgroups:
                yield from _limit_options(self.limits)

    def _identity(self) -> Iterator[str]:
        user = self.user or User("", os.geteuid(), os.getegid(), tuple(os.getgroups()), None)
        if not self.traits.rootless:
            yield f"--user={user.uid}:{user.gid}"
            yield from (f"--group-add={gid}" for gid in user.groups)
        elif self.runtime.name == "podman":
            yield from ("--userns=keep-id", f"--user={user.uid}:{user.gid}")
        else:
            # Rootless Docker's root is the agent's own user.
            yield "--user=0:0"

    def _for_podman(self) -> Iterator[str]:
        yield from ("--http-proxy=false", "--systemd=false")
        if self.traits.inherits_cgroups:
            yield "--cgroups=disabled"
        yield from (f"--device=nvidia.com/gpu={device}" for device in self.devices)

    def _for_docker(self) -> Iterator[str]:
        if self.devices:
            yield f"--gpus={_csv(['device=' + ','.join(self.devices)])}"


def _limit_options(limits: Limits) -> Iterator[str]:
    if limits.memory_mib:
        yield from (f"--memory={limits.memory_mib}m", f"--memory-swap={limits.memory_mib}m")
    yield from (f"--cpu-shares={cpu_shares(limits)}", f"--pids-limit={limits.tasks}")
    if limits.cpus:
        yield f"--cpus={limits.cpus}"


def _csv(fields: list[str]) -> str:
    """As both read these options, so that a comma in a path cannot add a field."""
    line = io.StringIO()
    csv.writer(line).writerow(fields)
    return line.getvalue().removesuffix("\r\n")
