"""Finds where this process may make control groups, which is only ever beneath its own."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from slicewise.units import MIB
from slicewise_agent.node.limits import Limits
from slicewise_agent.supervisor import groups

CONTROLLERS = ("cpu", "memory", "pids")
LEAF = "slicewise-agent"
"""In version 2 a group that has limited children may hold no process, so the agent moves into this child."""
_PERIOD_US = 100_000
_DELEGATE = f"give its unit Delegate=yes and DelegateSubgroup={LEAF}"
_OWN_SCOPE = "start it with `systemd-run --scope -p Delegate=yes`"


@dataclass(frozen=True)
class Cgroups:
    parents: dict[str, Path] = field(default_factory=dict)
    """By controller."""
    unified: bool = False
    problem: str = ""
    """Why a controller is missing, and the fix."""

    def plan(self, name: str, limits: Limits) -> groups.Plan:
        files = _unified_files(limits) if self.unified else _legacy_files(limits)
        plan: dict[str, dict[str, int | str]] = {}
        for controller, parent in self.parents.items():
            plan.setdefault(str(parent / name), {}).update(files[controller])
        return plan

    def claim(self) -> "Cgroups":
        """Makes the controllers available to children."""
        if not (self.unified and self.parents):
            return self
        [parent] = set(self.parents.values())
        try:
            if not _is_top(parent) and os.getpid() in groups.members([str(parent)]):
                (parent / LEAF).mkdir(exist_ok=True)
                groups.write(f"{parent}/{LEAF}/cgroup.procs", os.getpid())
            groups.write(f"{parent}/cgroup.subtree_control", " ".join(f"+{name}" for name in self.parents))
        except OSError as error:
            return Cgroups(
                problem=f"it cannot enable controllers in {parent} ({error.strerror}); {_DELEGATE}"
            )
        return self


def find_cgroups(root: Path = Path("/")) -> Cgroups:
    """It changes nothing."""
    try:
        own = dict(_own_groups(root))
        if legacy := {name: own[name] for name in CONTROLLERS if name in own}:
            return _usable(legacy, unified=False)
        if "" in own:
            return _unified(own[""])
    except OSError:
        pass
    return Cgroups(problem="this system shows no control groups")


def node_tasks() -> int:
    """Half of the processes and threads that the kernel allows, so that the node itself can still fork."""
    try:
        return (
            min(int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max")) // 2
        )
    except OSError:
        return 0


def _own_groups(root: Path) -> Iterator[tuple[str, Path]]:
    """By controller, with "" for version 2. In a container, a mount may show only part of its tree."""
    paths: dict[str, Path] = {}
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))
    for line in (root / "proc/self/mountinfo").read_text(errors="replace").splitlines():
        mount, _, source = (part.split(" ") for part in line.partition(" - "))
        names = {"cgroup2": [""], "cgroup": source[-1].split(",")}.get(source[0], [])
        for name in paths.keys() & names:
            if paths[name].is_relative_to(mount[3]) and ".." not in paths[name].parts:
                yield name, root / mount[4].lstrip("/") / paths[name].relative_to(mount[3])


def _unified(own: Path) -> Cgroups:
    parent = own.parent if own.name == LEAF else own
    if parent == own and not _is_top(own):
        # Once its children are limited, systemd cannot start the service in it again.
        if own.suffix == ".service":
            return Cgroups(problem=f"systemd starts it in {own.name} itself; {_DELEGATE}")
        if groups.members([str(own)]) - {os.getpid()}:
            return Cgroups(problem=f"it shares its control group with other processes; {_OWN_SCOPE}")
    offered = (parent / "cgroup.controllers").read_text().split()
    return _usable({name: parent for name in CONTROLLERS if name in offered}, unified=True)


def _is_top(group: Path) -> bool:
    """The machine's root group, which may hold both processes and limited children."""
    return not (group / "cgroup.type").exists()


def _usable(parents: dict[str, Path], *, unified: bool) -> Cgroups:
    usable = {name: parent for name, parent in parents.items() if os.access(parent, os.W_OK)}
    if missing := [name for name in CONTROLLERS if name not in usable]:
        fix = _DELEGATE if unified else "run it as root, with those controllers mounted for writing"
        return Cgroups(usable, unified, f"it cannot make control groups for {', '.join(missing)}; {fix}")
    return Cgroups(usable, unified)


def _unified_files(limits: Limits) -> groups.Plan:
    cap = {"cpu.max": f"{limits.cpus * _PERIOD_US} {_PERIOD_US}"} if limits.cpus else {}
    memory: dict[str, int | str] = {"memory.max": limits.memory_mib * MIB, "memory.swap.max": 0}
    return {
        "cpu": {"cpu.weight": min(max(round(100 * limits.cpu_weight), 1), 10_000), **cap},
        "memory": memory if limits.memory_mib else {},
        "pids": {"pids.max": limits.tasks},
    }


def _legacy_files(limits: Limits) -> groups.Plan:
    cap = {"cpu.cfs_quota_us": limits.cpus * _PERIOD_US} if limits.cpus else {}
    memory_files = ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes")
    return {
        "cpu": {"cpu.shares": cpu_shares(limits), **cap},
        "memory": dict.fromkeys(memory_files, limits.memory_mib * MIB) if limits.memory_mib else {},
        "pids": {"pids.max": limits.tasks},
    }


def cpu_shares(limits: Limits) -> int:
    return min(max(round(1024 * limits.cpu_weight), 2), 262_144)
