"""A job that lasts only as long as its client."""

import secrets
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from slicewise import Client
from slicewise.client.submission import GeneratedId, JobOptions
from slicewise.errors import BadInput, SlicewiseError, Unavailable
from slicewise.events.status import Job
from slicewise_cli.output import printable, tell

T = TypeVar("T")
_EXIT_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
_END_TIMEOUT_S = 15


def job_running(
    kind: str, module: ModuleType, python: str, arguments: list[str], options: JobOptions, settings: str
) -> tuple[list[str], JobOptions]:
    """A job that runs the module's source. That and its secret `settings` travel in the environment."""
    source = Path(str(module.__file__)).read_text("utf-8")
    env = {**(options.get("env") or {}), "SLICEWISE_RUN_SOURCE": source, "SLICEWISE_RUN_SETTINGS": settings}
    start = 'import os; exec(os.environ.pop("SLICEWISE_RUN_SOURCE"))'
    # The variable shows in `slicewise status`, and a prompt may test it.
    return ["env", f"SLICEWISE_RUN={kind}", python, "-ISc", start, *arguments], options | {"env": env}


class AttachedJob:
    """Leaving it, for whatever reason, cancels the job unless that has ended or been detached."""

    def __init__(self, client: Client, job: Job) -> None:
        self.client, self.job = client, job
        self.is_detached = False

    def until(self, attempt: Callable[[float], T | None]) -> T | None:
        """What `attempt` gives, which may block for the time it is passed. None if the job ends first."""
        told, timeout_s = "", 0.2
        while not self.job.finished:
            if self.job.state == "queued" and self.job.reason != told:
                tell(f"{self.job.id} is queued: {(told := self.job.reason)}")
            if (result := attempt(timeout_s)) is not None:
                return result
            self.job, timeout_s = self.client.job(self.job), min(2, timeout_s * 1.2)
        if self.job.state == "rejected":
            raise BadInput(f"job {self.job.id} was rejected: {self.job.reason}")
        return None

    def output(self) -> str:
        return "".join(chunk.text for chunk in self.client.logs(self.job))

    def tell_place(self) -> None:
        self.job = self.client.job(self.job)
        if self.job.history:
            place = self.job.history[-1].place
            tell(f"{self.job.id} holds {place}, with {place.memory_mib:,} MiB")

    def await_end(self) -> Job:
        with suppress(TimeoutError, Unavailable):
            self.job = self.client.wait(self.job, _END_TIMEOUT_S)
        return self.job

    def failure(self) -> SlicewiseError:
        last_line = self.output().strip().rpartition("\n")[2][-400:]
        cause = last_line if self.job.state == "failed" and last_line else self.job.reason
        return SlicewiseError(f"job {self.job.id} {self.job.state}: {printable(cause)}")


@contextmanager
def attached_job(client: Client, command: list[str], options: JobOptions) -> Iterator[AttachedJob]:
    # With its id known, a job can be cancelled even if its submission is interrupted.
    job_id, attached = GeneratedId(secrets.token_hex(8)), None
    before = {number: signal.getsignal(number) for number in _EXIT_SIGNALS}
    for number, handler in before.items():
        # As under `nohup`.
        if handler is not signal.SIG_IGN:
            signal.signal(number, _exit)
    try:
        yield (attached := AttachedJob(client, client.submit(command, **options | {"id": job_id})))
    finally:
        # A closing terminal sends several.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        if not (attached and (attached.job.finished or attached.is_detached)):
            with suppress(SlicewiseError):
                client.cancel(attached.job if attached else job_id)
        for number, handler in before.items():
            signal.signal(number, handler)


def _exit(number: int, _frame: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise SystemExit(128 + number)
