"""The journal and real supervisors, without an agent round them."""

import asyncio
import os
import shutil
import signal
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from slicewise.errors import BadInput
from slicewise.events.base import AttemptRef, Place
from slicewise.events.commands import Start
from slicewise.files.locks import hold_lock
from slicewise.gpu.mps.daemon import PIPE_VARIABLE
from slicewise_agent.core.instructions import Assignment
from slicewise_agent.executor.container import ContainerExecutor
from slicewise_agent.executor.process import ProcessExecutor
from slicewise_agent.node.journal import Entry, Journal
from slicewise_agent.node.settings import AgentSettings
from slicewise_agent.shell.preparation import Preparation
from tests.services.agent.test_core import start

SETTINGS = AgentSettings("n1")
PLACE = Place("n1", ("GPU-0",), (0,), "A100-40GB", "whole", 0, 40000, 1, True)


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path, "default", "n1")) as journal:
        yield journal


@pytest.fixture
def executor(journal):
    with closing(ProcessExecutor(SETTINGS, journal)) as executor:
        yield executor


def assignment(job="ada/one", key="e-1", number=1, member=0):
    return Assignment(AttemptRef(key, f"default/{job}", number, member), PLACE, ("GPU-0",))


async def begin(executor, entry, command, **fields):
    node = {"pool": "default", "node": "n1", "incarnation": 1, "sequence": 1, "env": {}}
    start = Start(**node | fields, attempt=entry.assignment.attempt, place=PLACE, command=command)
    entry.make_folders(start)
    execution = executor.execution(entry)
    await execution.start(Preparation(SETTINGS, executor.journal, 1).job(start, entry.assignment, None))
    return execution


async def exit_of(execution):
    with closing(execution):
        async with asyncio.timeout(30):
            while not (record := await execution.wait(0.02)):
                pass
    return record


async def run(executor, command, key="e-1", device="GPU-0", **fields):
    """Gives the record of its exit, and its output."""
    entry = executor.journal.add(replace(assignment(key=key), devices=(device,)))
    return await exit_of(await begin(executor, entry, command, **fields)), entry.log_file.read_text()


def test_no_two_jobs_or_members_share_a_folder_or_log(tmp_path):
    attempts = [assignment("a_b/c"), assignment("a/b_c", "e-2"), assignment("a_b/c", member=1)]
    entries = [Entry(tmp_path, attempt) for attempt in attempts]
    assert len({entry.scratch_folder for entry in entries}) == len({entry.log_file for entry in entries}) == 3


async def test_an_attempt_is_adopted_for_as_long_as_its_supervisor_holds_the_lock(journal, executor):
    folder = journal.add(assignment()).folder
    (folder / "claim.json").write_text('{"pid": 77}')
    (folder / "started.json").write_text('{"started_s": 4.0}')
    with hold_lock(folder / "lock"):
        execution = executor.execution(*journal.entries())
        assert (execution.started(), await execution.wait(0)) == ((4, 77), None)
        (folder / "exit.json").write_text('{"exit_code": 3, "stop": null, "ended_s": 5.0}')
    assert (await execution.wait(0))["exit_code"] == 3


def test_a_journal_of_format_1_is_refused_and_left_as_it_is(tmp_path):
    (folder := tmp_path / "nodes/default.n1").mkdir(parents=True)
    (folder / "journal.json").write_text('{"version": 1, "id": "a", "incarnation": 5}')
    with pytest.raises(BadInput):
        Journal(tmp_path, "default", "n1")
    assert [path.name for path in folder.iterdir()] == ["journal.json"]


def test_an_entry_cut_short_is_dropped_only_if_its_job_never_began(journal):
    (journal.add(assignment()).folder / "attempt.json").write_bytes(b"")
    assert journal.entries() == []
    folder = journal.add(assignment()).folder
    (folder / "attempt.json").write_bytes(b"")
    (folder / "claim.json").touch()
    with pytest.raises(BadInput, match="damaged"):
        journal.entries()


async def test_a_job_that_could_not_reach_the_mps_daemon_is_refused_and_not_run_uncapped(journal):
    shared = replace(assignment(), variables=((PIPE_VARIABLE, "pipes"),))
    job = Preparation(SETTINGS, journal, 1).job(start(1).model_copy(update={"image": "a"}), shared, None)
    with pytest.raises(BadInput, match="MPS"):
        await ContainerExecutor(SETTINGS, journal).prepare(job)


async def test_a_job_does_not_start_unless_its_entry_can_be_made_durable(journal, executor):
    entry = journal.add(assignment())
    (entry.folder / "attempt.json").unlink()
    assert "unclaimed" in await exit_of(await begin(executor, entry, ["true"]))
    assert not entry.log_file.exists()


async def test_the_program_is_found_by_the_jobs_own_path_and_folder(executor, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mine").symlink_to(shutil.which("false"))
    place = {"env": {"PATH": "bin", "LARGE": "x" * 100_000}, "workdir": str(tmp_path)}
    found, _ = await run(executor, ["mine"], **place)
    assert found["exit_code"] == 1
    for key, name in (("e-2", "true"), ("e-3", "")):
        missed, _ = await run(executor, [name], key, **place)
        assert missed["error"] == {"errno": 2, "where": "command", "name": name}


@pytest.mark.skipif(not psutil.LINUX, reason="it reads /proc")
async def test_a_job_inherits_no_descriptor_and_no_ignored_signal(executor):
    _, output = await run(executor, ["sh", "-c", "cat; ls /proc/$$/fd; grep SigIgn /proc/$$/status"])
    *descriptors, _, ignored = output.split()
    assert descriptors == ["0", "1", "2"]
    assert not int(ignored, 16) & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGTERM - 1)


async def test_jobs_outlive_the_fork_server_and_another_takes_its_place(journal, executor, tmp_path):
    entry, script = journal.add(assignment()), f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; exit 4"
    with closing(await begin(executor, entry, ["sh", "-c", script])) as execution:
        await execution.wait(30)
        server = psutil.Process(execution.started().parent_pid).parent()
    assert server.ppid() == os.getpid()
    server.kill()
    while server.status() != psutil.STATUS_ZOMBIE:
        await asyncio.sleep(0.01)
    # The spare supervisor outlives the server too, so it takes two jobs to need a new one.
    for key, command in (("e-2", ["true"]), ("e-3", ["touch", f"{tmp_path}/go"])):
        assert (await run(executor, command, key, device=key))[0]["exit_code"] == 0
    assert (await exit_of(executor.execution(entry)))["exit_code"] == 4


async def test_a_supervisor_serves_the_next_job_on_its_own_devices_and_then_ends(executor, monkeypatch):
    monkeypatch.setattr("slicewise_agent.executor.launcher._KEEP_IDLE_S", 600)
    script, parents = 'echo $PPID "$ONLY_FIRST"; exit $0', []
    for number, (device, env) in enumerate([("a", {"ONLY_FIRST": "x"}), ("b", {}), ("a", {})]):
        record, output = await run(
            executor, ["sh", "-c", script, str(number)], f"e-{number}", device, env=env
        )
        parent, *inherited = output.split()
        assert (record["exit_code"], inherited) == (number, list(env.values()))
        parents.append(psutil.Process(int(parent)))
    assert parents[0] == parents[2] != parents[1]
    monkeypatch.setattr("slicewise_agent.executor.launcher._KEEP_IDLE_S", 0)
    await run(executor, ["true"], "e-3", "a")
    async with asyncio.timeout(30):
        while parents[0].is_running():
            await asyncio.sleep(0.01)
