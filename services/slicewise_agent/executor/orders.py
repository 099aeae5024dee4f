"""Words the order to an attempt's supervisor, and makes the folders that it names."""

import posixpath
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from slicewise import preload
from slicewise.errors import BadInput
from slicewise.events.commands import Start
from slicewise_agent.executor.environment import job_environment
from slicewise_agent.node import job_folders
from slicewise_agent.node.container_runtime import Container, Traits, admissible
from slicewise_agent.node.disk import Disk
from slicewise_agent.node.journal import Entry, Setup
from slicewise_agent.node.limits import Limits
from slicewise_agent.supervisor import groups


@dataclass(frozen=True)
class Prepared:
    start: Start
    setup: Setup
    limits: Limits | None
    cgroups: groups.Plan
    traits: Traits | None
    max_log_bytes: int | None


def order_for(entry: Entry, prepared: Prepared) -> dict[str, Any]:
    start, user = prepared.start, entry.setup.user
    _make_folders(start, entry)
    workdir, disk = start.workdir or str(entry.scratch_folder), Disk(entry.log_file.parent)
    return {
        "folder": str(entry.folder),
        "log": {
            "path": str(entry.log_file),
            "cut_file": str(entry.cut_file),
            "max_bytes": prepared.max_log_bytes or disk.max_log_bytes,
            "spare_bytes": disk.spare_bytes,
        },
        "command": start.command,
        "workdir": workdir,
        "user": user and asdict(user),
        "cgroups": prepared.cgroups,
        "oom_score_adj": prepared.limits.oom_score_adj if prepared.limits else 0,
        **_surroundings(entry, prepared, workdir),
    }


def _make_folders(start: Start, entry: Entry) -> None:
    user = entry.setup.user
    serves_as_home = user and not user.home and not start.image
    if not start.workdir or serves_as_home:
        job_folders.make_private(entry.scratch_folder, user)
    if entry.report_folder != entry.folder:
        job_folders.make_private(entry.report_folder, user)


def _surroundings(entry: Entry, prepared: Prepared, workdir: str) -> dict[str, Any]:
    start, setup, library = prepared.start, entry.setup, _library(prepared.start, entry)
    if not (setup.runtime and prepared.traits and start.image):
        return {"env": job_environment(start, entry, library), "container": None}
    target = _mount_point(workdir)
    mounts = [
        (setup.pin or workdir, target, True),
        (str(entry.report_folder), str(entry.report_folder), True),
        (str(entry.module_folder), str(entry.module_folder), False),
    ]
    devices = () if start.place.emulated else entry.assignment.devices
    container = Container(
        setup.runtime,
        prepared.traits,
        setup.name,
        start.image,
        setup.user,
        devices,
        target,
        mounts,
        prepared.limits,
    )
    submitted = admissible(start.env)
    env = job_environment(start.model_copy(update={"env": submitted}), entry, library)
    return container.order(env, start.env.keys() - submitted, setup.pin)


def _library(start: Start, entry: Entry) -> Path | None:
    """Other users and containers get a copy, since they may not reach the installation."""
    library = preload.find_library() if start.overflow and not start.place.emulated else None
    if not library or not (entry.setup.user or start.image):
        return library
    job_folders.install(copy := entry.module_folder / library.name, library.read_bytes())
    return copy


def _mount_point(workdir: str) -> str:
    target = posixpath.normpath("/" + workdir.lstrip("/"))
    if target == "/" or not target.isprintable():
        raise BadInput(
            f"the working directory {workdir[:200]!r} cannot be mounted in a container; set --workdir"
        )
    return target
