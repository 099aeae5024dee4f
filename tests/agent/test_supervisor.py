"""The journal and real supervisors, without an agent round them."""

import asyncio
import json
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
from slicewise_agent.executor.launcher import Launcher
from slicewise_agent.executor.orders import order_for
from slicewise_agent.node.journal import Entry, Journal
from slicewise_agent.node.settings import AgentSettings
from slicewise_agent.shell.starter import Starter
from tests.agent.test_core import start

PLACE = Place("n1", ("GPU-0",), (0,), "A100-40GB", "whole", 0, 40000, 1, True)


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path, "default", "n1")) as journal:
        yield journal


@pytest.fixture
def launcher():
    with closing(Launcher()) as launcher:
        yield launcher


def assignment(job="ada/one", key="e-1", number=1, member=0):
    return Assignment(AttemptRef(key, f"default/{job}", number, member), PLACE, ("GPU-0",))


async def order(child, journal, entry, command, **fields):
    node = {"pool": "default", "node": "n1", "incarnation": 1, "sequence": 1, "env": {}}
    start = Start(**node | fields, attempt=entry.assignment.attempt, place=PLACE, command=command)
    starter = Starter(AgentSettings("n1"), journal, 1)
    await child.order(order_for(entry, await starter.prepare(start, entry.assignment, None)))


async def until_gone(child):
    while not child.gone:
        await child.news(1)
    child.let_go()


async def run(journal, launcher, command, key="e-1", devices=(), **fields):
    entry, child = journal.add(assignment(key=key)), launcher.take(devices)
    await order(child, journal, entry, command, **fields)
    await until_gone(child)
    return entry


async def result_of(entry):
    async with asyncio.timeout(30):
        while not (entry.started() and (result := entry.result())):
            await asyncio.sleep(0.02)
    return result


def test_no_two_jobs_or_members_share_a_folder_or_log(tmp_path):
    attempts = [assignment("a_b/c"), assignment("a/b_c", "e-2"), assignment("a_b/c", member=1)]
    entries = [Entry(tmp_path, attempt) for attempt in attempts]
    assert len({entry.scratch_folder for entry in entries}) == len({entry.log_file for entry in entries}) == 3


def test_a_job_that_began_under_the_first_release_keeps_its_folder_to_itself(journal):
    former = journal.folder / "work/a_b_c"
    former.mkdir()
    assert journal.add(assignment("a_b/c", number=2)).scratch_folder == former
    newcomer = journal.add(assignment("a/b_c", "e-2")).scratch_folder
    newcomer.mkdir()
    assert newcomer != former
    assert journal.add(assignment("a/b_c", "e-3", number=2)).scratch_folder == newcomer


def test_an_attempt_of_the_first_release_is_adopted(journal):
    folder = journal.folder / "attempts/e-1"
    for made in (folder, journal.folder / "work/ada_one"):
        made.mkdir()
    (folder / "attempt.json").write_text(
        '{"attempt":{"key":"e-1","job":"default/ada/one","number":1},"place":{"node":"n1","gpus":["GPU-0"],'
        '"indices":[0],"model":"A100-40GB","profile":"whole","start":0,"memory_mib":40000,'
        '"compute_share":1.0,"emulated":true},"devices":["GPU-0"],"watch":null}'
    )
    (folder / "claim.json").write_text('{"pid": 77}')
    with hold_lock(folder / "lock"):
        [entry] = journal.entries()
        assert (entry.supervisor_pid(), entry.result()) == (77, None)
        (folder / "exit.json").write_text('{"exit_code": 3, "stop": null, "ended_s": 5.0}')
    assert entry.result()["exit_code"] == 3
    assert (entry.scratch_folder.name, entry.log_file.name) == ("ada_one", "ada_one.1.e-1.log")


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
    with pytest.raises(BadInput, match="MPS"):
        await Starter(AgentSettings("n1"), journal, 1).prepare(
            start(1).model_copy(update={"image": "a"}), shared, None
        )


async def test_a_job_does_not_start_unless_its_entry_can_be_made_durable(journal, launcher):
    entry, child = journal.add(assignment()), launcher.take()
    (entry.folder / "attempt.json").unlink()
    await order(child, journal, entry, ["true"])
    await until_gone(child)
    assert "unclaimed" in entry.result()
    assert not entry.log_file.exists()


async def test_the_program_is_found_by_the_jobs_own_path_and_folder(journal, launcher, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mine").symlink_to(shutil.which("false"))
    place = {"env": {"PATH": "bin", "LARGE": "x" * 100_000}, "workdir": str(tmp_path)}
    found = await run(journal, launcher, ["mine"], **place)
    assert found.result()["exit_code"] == 1
    for key, name in (("e-2", "true"), ("e-3", "")):
        missed = await run(journal, launcher, [name], key, **place)
        assert missed.result()["error"] == {"errno": 2, "where": "command", "name": name}


@pytest.mark.skipif(not psutil.LINUX, reason="it reads /proc")
async def test_a_job_inherits_no_descriptor_and_no_ignored_signal(journal, launcher):
    entry = await run(journal, launcher, ["sh", "-c", "cat; ls /proc/$$/fd; grep SigIgn /proc/$$/status"])
    *descriptors, _, ignored = entry.log_file.read_text().split()
    assert descriptors == ["0", "1", "2"]
    assert not int(ignored, 16) & (1 << signal.SIGPIPE - 1 | 1 << signal.SIGTERM - 1)


async def test_jobs_outlive_the_fork_server_and_another_takes_its_place(journal, launcher, tmp_path):
    entry, child = journal.add(assignment()), launcher.take()
    await order(
        child, journal, entry, ["sh", "-c", f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; exit 4"]
    )
    await child.news(30)
    server = psutil.Process(json.loads((entry.folder / "claim.json").read_text())["pid"]).parent()
    assert server.ppid() == os.getpid()
    server.kill()
    while server.status() != psutil.STATUS_ZOMBIE:
        await asyncio.sleep(0.01)
    child.let_go()
    assert (await run(journal, launcher, ["touch", f"{tmp_path}/go"], "e-2")).result()["exit_code"] == 0
    assert (await result_of(entry))["exit_code"] == 4


async def test_a_supervisor_serves_the_next_job_on_its_own_devices_and_then_ends(
    journal, launcher, monkeypatch
):
    monkeypatch.setattr("slicewise_agent.executor.launcher._LINGER_S", 600)
    script, parents = 'echo $PPID "$ONLY_FIRST"; exit $0', []
    for number, (device, env) in enumerate([("a", {"ONLY_FIRST": "x"}), ("b", {}), ("a", {})]):
        entry = await run(
            journal, launcher, ["sh", "-c", script, str(number)], f"e-{number}", (device,), env=env
        )
        parent, *inherited = entry.log_file.read_text().split()
        assert (entry.result()["exit_code"], inherited) == (number, list(env.values()))
        parents.append(psutil.Process(int(parent)))
    assert parents[0] == parents[2] != parents[1]
    monkeypatch.setattr("slicewise_agent.executor.launcher._LINGER_S", 0)
    await run(journal, launcher, ["true"], "e-3", ("a",))
    async with asyncio.timeout(30):
        while parents[0].is_running():
            await asyncio.sleep(0.01)
