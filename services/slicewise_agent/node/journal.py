"""The agent's durable record of its attempts, a folder each. `supervisor/` lists its own files there."""

import os
import re
import secrets
import shutil
import signal
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import orjson
from pydantic import TypeAdapter, ValidationError

from slicewise.errors import BadInput, cause_and_fix
from slicewise.events.base import AttemptRef
from slicewise.files.locks import try_lock
from slicewise.files.text import write_durably
from slicewise_agent.core.instructions import Assignment, Halt
from slicewise_agent.node import job_folders
from slicewise_agent.node.container_runtime import Runtime
from slicewise_agent.node.disk import trim_ballast
from slicewise_agent.node.users import User
from slicewise_agent.supervisor import WAKE_SIGNAL, files

FORMAT_VERSION = 2


@dataclass(frozen=True)
class Setup:
    """How an attempt is isolated. Those of format 1 have the defaults."""

    user: User | None = None
    """None is the agent's own."""
    jobs_folder: str | None = None
    """None is the journal's."""
    name: str = ""
    """Of its control groups and its container."""
    cgroups: tuple[str, ...] = ()
    memory_limit_mib: int = 0
    runtime: Runtime | None = None
    pin: str | None = None
    """Where its working directory is mounted until its container has started."""


_LOG_NAME = re.compile(r"(.+)\.[0-9]+\.[^.]+\.log")
_PLAIN = Setup()
_ASSIGNMENT = TypeAdapter(Assignment)
_SETUP = TypeAdapter(Setup)


def job_stem(job: str, separator: str = "_") -> str:
    """From the tenant and the id. They come off the bus, so they may not steer the path."""
    return separator.join(filter(None, job.replace("\0", "").split("/")[1:])).lstrip(".")[:200]


def job_of_file(name: str) -> str:
    """The `job_stem` of the job that a log or work folder belongs to."""
    if (log := _LOG_NAME.fullmatch(name)) and "+" not in log[1]:
        return log[1]
    return "_".join(name.partition("@")[0].split("+")[:2])


def _part(attempt: AttemptRef) -> str:
    """The members of a gang have one job and one key, and their nodes may share a disk."""
    return f"+{attempt.member}" if attempt.member else ""


def _work_folder(parent: Path, attempt: AttemptRef, may_have_run: bool) -> Path:
    """No tenant or id holds a `+`. A job that began under release 0.1 keeps the folder that it got then."""
    folder, former = parent / (job_stem(attempt.job, "+") + _part(attempt)), parent / job_stem(attempt.job)
    return (
        former if may_have_run and not attempt.member and not folder.exists() and former.exists() else folder
    )


def _signals(halt: Halt) -> dict[str, Any]:
    """The fields of a supervisor's `signals.Request`."""
    if not halt.grace_s:
        return {"signal": signal.SIGKILL}
    if not (halt.signal or halt.checkpoint):
        return {"signal": signal.SIGTERM}
    own = signal.Signals[halt.signal or "SIGTERM"]
    # `slicewise.job` hears only SIGUSR1, whichever signal the job chose.
    for_checkpoint = [signal.SIGUSR1] if halt.checkpoint else []
    choices = [own, *for_checkpoint] if halt.signal else [*for_checkpoint, own]
    return {"signal": choices[0], "choices": choices, "otherwise": own}


class Entry:
    def __init__(
        self, journal_folder: Path, assignment: Assignment, setup: Setup = _PLAIN, *, adopted: bool = False
    ) -> None:
        self.assignment = assignment
        self.setup = setup
        self._root = root = Path(setup.jobs_folder) if setup.jobs_folder else journal_folder
        self._adopted = adopted
        attempt = assignment.attempt
        self.folder = journal_folder.joinpath("attempts", attempt.key)
        log_name = f"{job_stem(attempt.job)}.{attempt.number}.{attempt.key}{_part(attempt)}.log"
        self.log_file = root.joinpath("logs", log_name)
        self.cut_file = self.folder / "cut.json"
        is_apart = setup.user or setup.runtime
        self.report_folder = root.joinpath("reports", attempt.key) if is_apart else self.folder
        """The job can put anything there."""
        self.report_file = self.report_folder / "report.json"
        self.module_folder = root / "python"

    @property
    def allocations_file(self) -> Path:
        return self.report_folder / "allocations"

    @cached_property
    def scratch_folder(self) -> Path:
        attempt = self.assignment.attempt
        folder = _work_folder(self._root / "work", attempt, self._adopted or attempt.number > 1)
        # A tenant may be given another user, who must not inherit the first one's files.
        return folder.with_name(f"{folder.name}@{self.setup.user.uid}") if self.setup.user else folder

    def started(self) -> dict[str, Any] | None:
        return files.load(f"{self.folder}/started.json")

    def result(self) -> dict[str, Any] | None:
        """How it ended, or None while its supervisor watches it. If that `vanished`, there may be orphans."""
        if result := files.load(f"{self.folder}/exit.json"):
            return result
        if not (lock := try_lock(self.folder / "lock")):
            return None
        with lock:
            if result := files.load(f"{self.folder}/exit.json"):
                return result
            claimed = (self.folder / "claim.json").exists()
            result = {"vanished" if claimed else "unclaimed": True, "ended_s": time.time()}
            files.save(self.folder / "exit.json", result)
            return result

    def halt(self, halt: Halt) -> None:
        order = {"outcome": halt.outcome, "reason": halt.reason, "grace_s": halt.grace_s, **_signals(halt)}
        try:
            files.save(self.folder / "stop.json", order)
        except OSError:
            # The disk is full, and an earlier order has taken the reserved room.
            files.overwrite(self.folder / "stop.json", order)
        if pid := self.supervisor_pid():
            with suppress(OSError):
                os.kill(pid, WAKE_SIGNAL)

    def clear_up(self) -> None:
        """What is empty goes now. The rest stays, and its age counts from here."""
        if self.report_folder != self.folder:
            for file in (self.report_file, self.allocations_file):
                with suppress(OSError):
                    file.unlink()
            with suppress(OSError):
                self.report_folder.rmdir()
        with suppress(OSError):
            os.utime(self.log_file)
        with suppress(OSError):
            os.utime(self.scratch_folder)
            self.scratch_folder.rmdir()

    def supervisor_pid(self) -> int | None:
        """Only while it holds the lock, which proves that the id has not been reused."""
        claim = files.load(f"{self.folder}/claim.json")
        if not claim:
            return None
        if lock := try_lock(self.folder / "lock"):
            lock.close()
            return None
        return int(claim["pid"])

    def load_cursor(self) -> dict[str, Any]:
        return files.load(f"{self.folder}/cursor.json") or {}

    def save_cursor(self, cursor: dict[str, Any]) -> None:
        """Losing this only repeats some output, so it does not wait for the disk."""
        with suppress(OSError):
            (self.folder / "cursor.json").write_bytes(orjson.dumps(cursor))


def _load_head(folder: Path) -> dict[str, Any]:
    new = {"version": FORMAT_VERSION, "id": secrets.token_hex(8), "incarnation": 0}
    head: dict[str, Any] = files.load(folder / "journal.json") or new
    if head["version"] > FORMAT_VERSION:
        raise BadInput(f"the journal in {folder} is from a newer slicewise; upgrade this one")
    return head


class Journal:
    def __init__(self, state_folder: Path, pool: str, node: str, jobs_folder: Path | None = None) -> None:
        self.state_folder = state_folder
        self.folder = folder = state_folder / "nodes" / f"{pool}.{node}"
        try:
            self._head = _load_head(folder)
            for private in (state_folder, folder, folder / "attempts"):
                private.mkdir(mode=0o700, parents=True, exist_ok=True)
            trim_ballast(state_folder)
            if lock := try_lock(folder / "agent.lock"):
                job_folders.lay_out(folder)
        except OSError as error:
            raise BadInput(
                f"cannot keep state in {folder}: {cause_and_fix(error, 'choose another with --state')}"
            ) from None
        if not lock:
            raise BadInput(f"another agent is using {folder}; stop it, or choose another folder with --state")
        self._lock = lock
        shared = jobs_folder.resolve() if jobs_folder else job_folders.default_jobs_folder(state_folder)
        self.others_folder = shared / f"{node}.{self.id}"
        """For the jobs of other users. It is made when the first one comes."""

    @property
    def id(self) -> str:
        return str(self._head["id"])

    def close(self) -> None:
        self._lock.close()

    def next_incarnation(self, above: int) -> int:
        """From the clock too, so that a new journal never matches commands sent to an old one."""
        incarnation: int = max(above + 1, self._head["incarnation"] + 1, int(time.time() * 1000))
        self._head |= {"version": FORMAT_VERSION, "incarnation": incarnation}
        path = self.folder / "journal.json"
        try:
            write_durably(path, orjson.dumps(self._head))
        except OSError:
            # On a full disk there are still exits to report.
            files.overwrite(path, self._head)
        return incarnation

    def entries(self) -> list[Entry]:
        found = []
        for folder in sorted((self.folder / "attempts").iterdir()):
            try:
                record = (folder / "attempt.json").read_bytes()
                assignment, setup = _ASSIGNMENT.validate_json(record), _SETUP.validate_json(record)
                found.append(Entry(self.folder, assignment, setup, adopted=True))
            except FileNotFoundError:
                shutil.rmtree(folder, ignore_errors=True)
            except (ValidationError, OSError) as error:
                if isinstance(error, OSError) or (folder / "claim.json").exists():
                    raise BadInput(
                        f"{folder} is damaged; end its job if that still runs, then delete it"
                    ) from None
                # It was cut short before it reached the disk, so its job never began.
                shutil.rmtree(folder, ignore_errors=True)
        return found

    def add(self, assignment: Assignment, setup: Setup = _PLAIN) -> Entry:
        """The supervisor waits for this to reach the disk before it starts the job."""
        entry = Entry(self.folder, assignment, setup)
        entry.folder.mkdir()
        for name in ("stop.json", "exit.json"):
            files.reserve(f"{entry.folder}/{name}")
        record = _ASSIGNMENT.dump_python(assignment, mode="json") | _SETUP.dump_python(setup, mode="json")
        (entry.folder / "attempt.json").write_bytes(orjson.dumps(record))
        return entry

    def forget(self, key: str) -> None:
        folder = self.folder / "attempts" / key
        (folder / "attempt.json").unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
