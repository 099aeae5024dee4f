"""Jobs run as their tenants' users, and reach neither each other nor the agent."""

import asyncio
import errno
import os
import pwd
import shutil
import stat
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slicewise.bus import open_bus, topics
from slicewise.bus.protocol import Message, publish
from slicewise.errors import BadInput
from slicewise.events.accounts import Account
from slicewise.events.base import Overflow
from slicewise.events.telemetry import Sample
from slicewise_agent.node.job_folders import default_jobs_folder
from slicewise_agent.node.job_reports import read_report
from slicewise_agent.node.users import Tenant, UserPolicy, find_user, tenants_user
from slicewise_agent.shell.accounts import open_accounts
from tests.services.agent.rig import ADA, BOB, as_root, owned, running_node, until

WAITS = "echo ready; until [ -e go ]; do sleep 0.02; done"


@pytest.fixture
async def node(folder, monkeypatch):
    monkeypatch.setenv("BUS_PASSWORD", "agents-secret")
    # The layout must not depend on it.
    umask = os.umask(0o077)
    try:
        async with running_node(folder, allow_root=False) as node:
            await node.add_tenant("ada", ADA)
            await node.add_tenant("bob", f"{BOB}:{ADA}")
            yield node
    finally:
        os.umask(umask)


@pytest.mark.parametrize(
    ("own_uid", "is_owner", "named", "policy", "expected"),
    [
        (0, False, "7:8", UserPolicy(False, "9"), 7),
        (0, True, None, UserPolicy(False, "9"), 9),
        (0, False, None, UserPolicy(True, "9"), "no Unix user.*tenant set t --user USER"),
        (0, False, None, UserPolicy(False, "9", share_default_user=True), 9),
        (0, True, None, UserPolicy(True), None),
        (0, False, None, UserPolicy(True), "no Unix user"),
        (0, True, None, UserPolicy(False), "--allow-root.*tenant set t --user USER.*--default-user"),
        (0, False, "root", UserPolicy(True), None),
        (0, False, "root", UserPolicy(False, "9"), "--allow-root"),
        (0, False, "00:5", UserPolicy(False), "--allow-root"),
        (0, False, "no-such-user", UserPolicy(True, "9"), "there is no user 'no-such-user'"),
        (0, False, "4294967295", UserPolicy(), "there is no user or group"),
        (0, False, "7:4294967296", UserPolicy(), "there is no user or group"),
        (7, True, None, UserPolicy(False), None),
        (7, True, "7", UserPolicy(False), None),
        (7, False, None, UserPolicy(), "as the agent's user.*as root.*tenant set t --operator"),
        (7, False, "7", UserPolicy(), "as the agent's user"),
        (7, False, "8", UserPolicy(), "is not root, so it cannot run jobs as 8"),
        (7, True, "root", UserPolicy(), "is not root"),
    ],
)
def test_whose_job_it_is(monkeypatch, own_uid, is_owner, named, policy, expected):
    monkeypatch.setattr(os, "geteuid", lambda: own_uid)
    if isinstance(expected, str):
        with pytest.raises(BadInput, match=expected):
            tenants_user(Tenant("t", is_owner, named), "n", policy, {})
    else:
        user = tenants_user(Tenant("t", is_owner, named), "n", policy, {})
        assert (user and user.uid) == expected


@given(st.text() | st.from_regex(r"[0-9]{1,11}(:[0-9]{0,11})?", fullmatch=True))
def test_any_text_is_a_real_id_or_refused(text):
    try:
        user = find_user(text)
    except BadInput:
        return
    assert all(0 <= number < 2**32 - 1 for number in (user.uid, user.gid, *user.groups))


@as_root
async def test_a_job_has_its_users_identity_and_no_way_back(node):
    status = await node.printed("cat /proc/self/status > /dev/stdout", tenant="bob")
    fields = {line.split(":")[0]: line.split()[1:] for line in status.splitlines()}
    assert (fields["Uid"], fields["Gid"], fields["Groups"]) == ([str(BOB)] * 4, [str(ADA)] * 4, [str(ADA)])
    assert (fields["NoNewPrivs"], int(fields["CapPrm"][0], 16)) == (["1"], 0)

    known = pwd.getpwnam("nobody")
    await node.add_tenant("bob", "nobody")
    printed = await node.printed("echo $(id -u) $USER $HOME", tenant="bob", env={"HOME": "/root"})
    assert printed.split() == [str(known.pw_uid), "nobody", known.pw_dir]


@as_root
async def test_a_tenant_without_a_user_fails_at_once_or_runs_as_the_default(node, folder):
    ended = await node.run(f"touch {folder}/ran", tenant="eve")
    assert (ended.outcome, ended.started_s) == ("failed", None)
    assert not (folder / "ran").exists()
    async with running_node(
        owned(folder / "other", 0, 0o755), allow_root=False, default_user=str(BOB)
    ) as other:
        assert await other.printed("id -u", tenant="eve") == f"{BOB}\n"


@as_root
async def test_a_job_reads_nothing_of_another_tenant_or_of_the_agent(node):
    ada = await node.running(f'echo x > mine; echo {{}} > "$SLICEWISE_REPORT_FILE"; {WAITS}', tenant="ada")
    supervisor = node.supervisor_of(ada.attempt)
    job = supervisor.children()[0]
    private = [
        ada.log_file,
        job.environ()["SLICEWISE_REPORT_FILE"],
        f"{job.cwd()}/mine",
        *(f"/proc/{pid}/environ" for pid in (job.pid, supervisor.pid, os.getpid())),
        *(str(path) for path in node.state.rglob("*") if path.is_file()),
    ]
    assert all(map(os.path.isfile, private[:6]))
    script = 'for path; do head -c1 "$path" > /dev/null 2>&1 && echo "$path"; done; true'
    assert await node.printed(["sh", "-c", script, "sh", *private], tenant="bob", gpu=1) == ""
    readable = await node.printed(["sh", "-c", script, "sh", *private], tenant="ada", gpu=1)
    assert readable.split() == private[:4]
    assert "agents-secret" not in [*supervisor.environ().values(), *job.environ().values()]
    assert await node.printed("ls /proc/$$/fd", tenant="bob", gpu=1) == "0\n1\n2\n"


@as_root
async def test_the_folder_and_the_program_are_reached_as_the_user(node, folder):
    inner = owned(owned(folder / "closed", 0) / "open", ADA)
    shutil.copy(shutil.which("true"), inner / "program")
    ended = await node.run("true", tenant="ada", workdir=str(inner))
    assert (ended.outcome, node.start_error(ended)) == ("failed", ("workdir", errno.EACCES))
    ended = await node.run(["program"], tenant="ada", env={"PATH": str(inner)})
    assert ended.exit_code == 127
    own = owned(folder / "own", ADA)
    assert await node.printed("touch made; pwd", tenant="ada", workdir=str(own)) == f"{own}\n"
    assert (own / "made").stat().st_uid == ADA


@as_root
@pytest.mark.skipif(not Path("/usr/bin/python3").exists(), reason="no Python that every user can run")
async def test_another_users_job_reports_its_progress(node):
    code = "import time\nfrom slicewise import job\njob.report(1, 4)\ntime.sleep(600)"
    async with node.bus.reader("telemetry") as telemetry:
        await node.start(["/usr/bin/python3", "-c", code], tenant="ada")
        progress = None
        while progress is None:
            for record in await telemetry.read(1):
                progress = Sample.model_validate_json(record.value).progress
    assert progress == 0.25


@as_root
async def test_an_overflowing_job_reaches_the_library_and_its_ledger(node, tmp_path, monkeypatch):
    monkeypatch.setenv("SLICEWISE_PRELOAD", str(tmp_path / "library.so"))
    (tmp_path / "library.so").write_text("the library")
    script = 'touch "$SLICEWISE_PRELOAD_REPORT" && test ! -w "$LD_PRELOAD" && cat "$LD_PRELOAD"'
    printed = await node.printed(script, tenant="ada", emulated=False, overflow=Overflow(10))
    assert printed.endswith("the library")


@as_root
@pytest.mark.parametrize("trap", ["mkfifo", "ln -s $PRECIOUS", "mkdir"])
async def test_what_a_job_leaves_as_its_report_neither_blocks_nor_misleads_the_agent(node, folder, trap):
    (precious := folder / "precious").write_text('{"progress": 0.5}')
    script = (
        f'{trap} "$SLICEWISE_REPORT_FILE"; {trap} "$(dirname "$SLICEWISE_REPORT_FILE")/allocations"; {WAITS}'
    )
    started = await node.running(script, tenant="ada", env={"PRECIOUS": str(precious)}, overflow=Overflow(1))
    [reports] = (node.agent.journal.others_folder / "reports").iterdir()
    assert read_report(reports / "report.json").progress is None
    await node.stop(started.attempt)
    assert (await node.ended(started.attempt)).outcome == "cancelled"
    await node.forget(started.attempt)
    await node.agent.housekeeper.tidy(set, 0)
    await until(lambda: not list(reports.parent.iterdir()))
    assert precious.exists()


@as_root
async def test_another_users_job_is_adopted_with_its_log(node):
    started = await node.running(f"{WAITS}; echo done; exit 3", tenant="ada")
    work = Path(node.supervisor_of(started.attempt).children()[0].cwd())
    await node.down()
    await node.up()
    (work / "go").touch()
    assert (await node.ended(started.attempt)).exit_code == 3
    assert (await node.shipped(started.attempt)).endswith("done\n")


@as_root
async def test_a_jobs_folder_that_another_user_got_to_first_is_not_used(node, folder):
    owned(folder / "state-jobs", BOB, 0o777)
    ended = await node.run("true", tenant="ada")
    assert (ended.outcome, "--jobs-folder" in ended.reason) == ("unplaced", True)
    assert not list((folder / "state-jobs").iterdir())
    assert stat.S_IMODE(node.state.stat().st_mode) == 0o700


@as_root
def test_jobs_are_kept_beside_the_state_only_where_users_can_go(folder):
    assert default_jobs_folder(folder / "state") == folder / "state-jobs"
    for name, uid, mode in (("closed", 0, 0o700), ("home", ADA, 0o755), ("loose", 0, 0o777)):
        state = owned(folder / name, uid, mode) / "state"
        assert default_jobs_folder(state) == Path("/var/lib/slicewise-jobs")


async def test_an_account_is_known_as_soon_as_it_is_written_and_a_damaged_one_is_not_taken_for_none(address):
    async with open_bus(address, create=True) as bus:
        await bus.create([topics.ACCOUNTS])
        async with open_accounts(bus) as accounts:
            await publish(bus, [Account(name="ada", user="7")])
            found = await asyncio.gather(*map(accounts.tenant, ("ada", "bob")))
            assert found == [Tenant("ada", is_owner=False, user="7"), Tenant("bob", is_owner=True)]
            await bus.send([Message("accounts", "eve", b'{"version": 99}')])
            with pytest.raises(BadInput, match="eve cannot be read"):
                await accounts.tenant("eve")
