"""The embedded state is its owner's alone."""

import asyncio
import os
import stat

import pytest

from slicewise import BadInput
from slicewise.bus import open_bus, topics
from slicewise.bus.protocol import Message


@pytest.fixture
def lax_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def modes(folder):
    return {str(path.relative_to(folder)): stat.S_IMODE(path.stat().st_mode) for path in folder.rglob("*")}


async def modes_in_use(folder):
    async with open_bus(folder, create=True) as bus:
        await bus.create(topics.of_pool("default"))
        await bus.send([Message("requests", None, b"secret")])
        async with bus.lease("inbox.default"), bus.group("g", "requests"), bus.reader("jobs") as reader:
            # A reader has a bell only while it waits.
            waiting = asyncio.create_task(reader.read(60))
            while not any((folder / "bells").iterdir()):
                await asyncio.sleep(0)
            waiting.cancel()
            return modes(folder)


@pytest.mark.usefixtures("lax_umask")
@pytest.mark.parametrize(("before", "after"), [(None, 0o700), (0o777, 0o755), (0o1777, 0o1777)])
async def test_no_file_is_open_to_others(tmp_path, before, after):
    folder = tmp_path / "new/state"
    if before:
        folder.mkdir(parents=True)
        folder.chmod(before)
    found = await modes_in_use(folder)
    assert {"bus.sqlite", "bus.sqlite-wal", "bus.sqlite-shm", "bells", "inbox.default.lock"} <= found.keys()
    assert set(found.values()) == {0o600, 0o700}
    assert stat.S_IMODE(folder.stat().st_mode) == after
    assert before or stat.S_IMODE(folder.parent.stat().st_mode) == 0o755


async def test_files_that_were_left_open_are_closed(tmp_path):
    async with open_bus(tmp_path, create=True):
        for name in await modes_in_use(tmp_path):
            if (tmp_path / name).exists():
                (tmp_path / name).chmod(0o755)
        assert not any(mode & 0o077 for mode in (await modes_in_use(tmp_path)).values())


@pytest.mark.skipif(os.geteuid() != 0, reason="giving a file to another user needs root")
@pytest.mark.parametrize("name", ["bus.sqlite", "bus.sqlite-wal"])
async def test_a_file_that_another_user_has_put_there_is_not_used(tmp_path, name):
    (tmp_path / name).touch()
    os.chown(tmp_path / name, 20099, 20099)
    with pytest.raises(BadInput, match="belongs to the user 20099"):
        await modes_in_use(tmp_path)
