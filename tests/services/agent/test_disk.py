"""Logs are capped, and old files go."""

import os
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slicewise.bus.protocol import publish
from slicewise.client.submission import unanswered
from slicewise.events.requests import Submit
from slicewise_agent.node import job_folders
from slicewise_agent.node.journal import Entry, Setup, job_of_file, job_stem
from slicewise_agent.node.settings import AgentSettings
from slicewise_agent.node.users import find_user
from slicewise_agent.shell import housekeeping
from slicewise_agent.shell.housekeeping import Housekeeper
from slicewise_agent.supervisor.output import Output
from tests.services.agent.rig import run_with_own_mounts, running_node, until
from tests.services.agent.test_supervisor import assignment

MIB = 2**20


@given(st.lists(st.binary(max_size=200), max_size=20))
def test_a_log_is_the_head_and_the_tail_and_counts_what_lies_between(tmp_path_factory, pieces):
    path, whole = tmp_path_factory.getbasetemp() / "capped.log", b"".join(pieces)
    output = Output(str(path), f"{path}.cut", None, max_bytes=800, spare_bytes=0)
    for piece in pieces:
        output.add(piece)
    assert output.close()["output_bytes"] == len(whole)
    head, cut, rest = path.read_bytes().partition(b"\n[slicewise: ")
    left_out, _, tail = rest.partition(b" bytes are left out here]\n")
    assert path.stat().st_size <= 800
    if cut:
        assert (head, tail) == (whole[: len(head)], whole[-200:])
        assert len(head) + int(left_out.replace(b",", b"")) + len(tail) == len(whole)
    else:
        assert head == whole


async def test_endless_output_is_capped_while_the_agent_is_down(folder):
    script = "echo ready; until [ -e go ]; do sleep 0.02; done; yes | head -c 20000000; echo last"
    async with running_node(folder, max_log="8MiB") as node:
        started = await node.running(script, workdir=str(folder))
        await node.down()
        (folder / "go").touch()
        await until((node.folder_of(started.attempt) / "exit.json").exists)
        log = Path(started.log_file).read_bytes()
        assert (log[:6], log[-7:], 7 * MIB < len(log) <= 8 * MIB) == (b"ready\n", b"y\nlast\n", True)
        await node.up()
        assert (await node.ended(started.attempt)).outcome == "succeeded"
        await until(lambda: not list(node.agent.journal.folder.glob("unsent/*")))
        shipped = await node.shipped(started.attempt)
        assert (shipped.endswith("y\nlast\n"), "left out" in shipped) == (True, False)


async def test_a_job_that_wrote_nothing_leaves_only_its_log(folder):
    async with running_node(folder) as node:
        for script in ("true", "touch result"):
            await node.forget((await node.run(script)).attempt)
        assert [path.name for path in node.agent.journal.folder.glob("work/*")] == ["default+job1"]
        assert len(list(node.agent.journal.folder.glob("logs/*"))) == 2


def kept(root):
    return sorted(path.name for path in root.glob("[lw]o*/*"))


def add(root, name, size_bytes):
    """Each is younger than the one before."""
    path, before_ns = root / name, max((path.stat().st_ctime_ns for path in root.glob("*/*")), default=0)
    if name.startswith("work"):
        path.mkdir()
    (path / "file" if path.is_dir() else path).write_bytes(b"x" * size_bytes)
    while path.stat().st_ctime_ns <= before_ns:
        path.touch()
    return path


async def test_the_oldest_go_by_size_and_age_but_never_one_in_use(tmp_path):
    job_folders.lay_out(tmp_path)
    live = add(tmp_path, "logs/live", 2 * MIB)
    for name, size_mib in (("logs/a", 1), ("work/b", 1), ("logs/c", 1), ("logs/d", 0), ("work/huge", 4)):
        add(tmp_path, name, size_mib * MIB)
    keeper = Housekeeper(
        AgentSettings("n", keep_s=9000, keep_bytes=int(2.5 * MIB)), [tmp_path, tmp_path / "absent"]
    )

    async def after(seconds):
        await keeper.tidy(lambda: {str(live)}, time.time() + seconds, ())
        return kept(tmp_path)

    assert await after(-60) == ["a", "b", "c", "d", "huge", "live"]
    assert await after(60) == ["b", "c", "d", "live"]
    assert await after(9001) == ["live"]


@pytest.fixture
def next_year(monkeypatch):
    """For the housekeeper. The list grows with each of its rounds."""
    rounds = []
    clock = SimpleNamespace(time=lambda: rounds.append(None) or time.time() + 365 * 86400)
    monkeypatch.setattr(housekeeping, "time", clock)
    monkeypatch.setattr(housekeeping, "_EVERY_S", 0.01)
    return rounds


async def tidied(rounds):
    rounds.clear()
    await until(lambda: len(rounds) > 2)


async def test_nothing_of_a_job_is_deleted_unasked(folder, next_year):
    async with running_node(folder) as node:
        await node.forget((await node.run("echo log; echo 42 > result")).attempt)
        await tidied(next_year)
        assert kept(node.agent.journal.folder) == ["default+job0", "default_job0.1.e-0.log"]


@pytest.mark.parametrize("limit", [{"keep_for": "14d"}, {"keep_at_most": "1MiB"}])
async def test_a_limit_spares_a_job_until_it_is_over(folder, next_year, limit):
    [held] = unanswered(Submit(id="job0", command=["a"]))
    async with running_node(folder, **limit) as node:
        await publish(node.bus, [held])
        await node.forget((await node.run("head -c 2000000 /dev/zero | tee checkpoint")).attempt)
        await tidied(next_year)
        assert len(kept(node.agent.journal.folder)) == 2
        await publish(node.bus, [held.model_copy(update={"state": "cancelled"})])
        await until(lambda: not kept(node.agent.journal.folder))


@pytest.mark.parametrize("job", ["a_b/c", "a/b.1", "a/b.1.e-1.log"])
@pytest.mark.parametrize("member", [0, 3])
def test_a_file_is_traced_to_its_job(tmp_path, job, member):
    entry = Entry(tmp_path, assignment(job, member=member), Setup(find_user("7")))
    stems = {job_of_file(path.name) for path in (entry.log_file, entry.scratch_folder)}
    assert stems == {job_stem(f"default/{job}")}


async def test_deleting_a_work_folder_follows_no_link_and_minds_no_depth(tmp_path):
    job_folders.lay_out(tmp_path)
    (tmp_path / "own").mkdir()
    (tmp_path / "own/precious").touch()
    work = add(tmp_path, "work/job", 1)
    (work / "link").symlink_to(tmp_path / "own")
    os.mkfifo(work / "pipe")
    deep = os.open(work, os.O_RDONLY)
    for _ in range(1100):
        os.mkdir("deeper", dir_fd=deep)
        deep, above = os.open("deeper", os.O_RDONLY, dir_fd=deep), deep
        os.close(above)
    os.close(deep)
    (work / "deeper").chmod(0)
    await Housekeeper(AgentSettings("n", keep_s=1), [tmp_path]).tidy(set, time.time() + 2, ())
    assert (kept(tmp_path), (tmp_path / "own/precious").exists()) == ([], True)


def test_on_a_small_disk():
    run_with_own_mounts("small_disk.py")
