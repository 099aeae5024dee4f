"""Starts a program. All that a job has a say in is done in the child, once that is the job's user."""
# ruff: noqa: PTH113, PTH118

import errno
import os
import signal
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import orjson

from slicewise_agent.supervisor import WAKE_SIGNAL, groups, kernel

User = Mapping[str, Any]
# Python ignores the first two, and a supervisor catches the others.
_NOT_DEFAULT = (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, WAKE_SIGNAL)
_MAX_NAME_CHARACTERS = 300


class StartError(Exception):
    def __init__(self, where: str, name: str, number: int | None = None, cause: str = "") -> None:
        fields = {"errno": number, "where": where, "name": name[:_MAX_NAME_CHARACTERS]}
        self.fields = fields | {"cause": cause} if cause else fields


class Step:
    """A block whose failure is the start's. `where` tells `exits.py` what to say."""

    def __init__(self, where: str, name: str) -> None:
        self._where, self._name = where, name

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, OSError | ValueError):
            raise StartError(self._where, self._name, getattr(error, "errno", errno.EINVAL))


class Child:
    """A fork that does `work`. `status_pipe` becomes readable once it has run a program, ended or failed."""

    def __init__(self, work: Callable[[], object]) -> None:
        self.status_pipe, theirs = os.pipe()
        try:
            with Step("node", "start a process"):
                self.pid = os.fork()
            if not self.pid:
                _work_and_exit(work, theirs)
        except StartError:
            os.close(self.status_pipe)
            raise
        finally:
            os.close(theirs)

    def check(self) -> None:
        answer = os.read(self.status_pipe, 4096)
        os.close(self.status_pipe)
        if answer:
            fields = orjson.loads(answer)
            raise StartError(fields["where"], fields["name"], fields["errno"])


def _work_and_exit(work: Callable[[], object], status_pipe: int) -> NoReturn:
    try:
        for number in _NOT_DEFAULT:
            signal.signal(number, signal.SIG_DFL)
        os.setsid()
        work()
    except StartError as error:
        os.write(status_pipe, orjson.dumps(error.fields))
    finally:
        os._exit(127)


def execute(
    command: Sequence[str],
    env: Mapping[str, str],
    streams: tuple[int, int],
    *,
    workdir: str = "/",
    user: User | None = None,
    cgroups: Iterable[str] = (),
    oom_score_adj: int = 0,
) -> None:
    """For a `Child`. `streams` become standard output and standard error."""
    for number, descriptor in enumerate(streams, 1):
        os.dup2(descriptor, number)
    with Step("node", "limit it"):
        groups.join(cgroups)
    if oom_score_adj:
        # It may be higher already, and only root can lower it.
        with suppress(OSError):
            groups.write("/proc/self/oom_score_adj", oom_score_adj)
    become(user)
    with Step("workdir", workdir):
        os.chdir(workdir)
    with Step("command", command[0]):
        os.execve(_find(command[0], env.get("PATH", os.defpath)), list(command), env)


def become(user: User | None) -> None:
    if not user:
        return
    with Step("node", f"become the user {user['name']}"):
        os.setgroups(user["groups"])
        os.setgid(user["gid"])
        # From root this sets the real, effective and saved ids, and drops every capability.
        os.setuid(user["uid"])
        kernel.leave_keyring()
        kernel.forbid_new_privileges()


def _find(name: str, path: str) -> str:
    """Unlike with `execvp`, a folder that the user cannot enter does not hide that nothing was found."""
    if "/" in name:
        return name
    fallback = None
    for folder in path.split(os.pathsep):
        if os.path.isfile(candidate := os.path.join(folder, name)):
            if os.access(candidate, os.X_OK):
                return candidate
            fallback = fallback or candidate
    if not fallback:
        raise FileNotFoundError(errno.ENOENT, name)
    return fallback
