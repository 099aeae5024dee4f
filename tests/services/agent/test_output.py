"""A job's output, from its file on the node to the client."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from slicewise.bus.protocol import Record
from slicewise.client.log_reader import LogReader
from slicewise.client.submission import unanswered
from slicewise.events.base import AttemptRef
from slicewise.events.codec import encode
from slicewise.events.inbox import Heartbeat
from slicewise.events.requests import Submit
from slicewise_agent.shell import log_shipper
from slicewise_agent.shell.log_tail import CHUNK_BYTES, LogTail
from slicewise_agent.supervisor.output import Output
from tests.services.agent.rig import running_node, until

ATTEMPT = AttemptRef("key", "default/default/job", 1)


def tail_of(folder):
    (folder / "cut").unlink(missing_ok=True)
    return LogTail("default", ATTEMPT, str(folder / "log"), str(folder / "cut"))


def ready(tail):
    return list(iter(tail.next_chunk, None))


def received(chunks):
    [job] = unanswered(Submit(command=["a"]))
    records = [Record("logs", 0, 0, job.submitted_s, None, encode(chunk)) for chunk in chunks]
    return list(LogReader(job).chunks(records))


@given(written=st.text() | st.binary(), cuts=st.lists(st.tuples(st.integers(0, 9), st.booleans())))
def test_output_arrives_whole_however_it_is_cut_and_repeated(tmp_path_factory, written, cuts):
    folder, data = tmp_path_factory.getbasetemp(), written.encode() if isinstance(written, str) else written
    tail, chunks, size, saved = tail_of(folder), [], 0, 0
    for more, agent_restarts in cuts:
        size += more
        (folder / "log").write_bytes(data[:size])
        before = tail.offset
        chunks += ready(tail)
        tail, saved = (replace(tail, offset=saved), saved) if agent_restarts else (tail, before)
    (folder / "log").write_bytes(data)
    tail.end({"output_bytes": len(data)})
    found = received(chunks + ready(tail))
    assert b"".join(chunk.data for chunk in found) == data
    assert isinstance(written, bytes) or "".join(chunk.text for chunk in found) == written


def test_a_character_is_not_split_between_full_chunks_and_other_bytes_are_marked_in_the_text(tmp_path):
    (tmp_path / "log").write_bytes(("€" * CHUNK_BYTES).encode() + b"a\xff\xfeb\xc3")
    (tail := tail_of(tmp_path)).end({})
    assert "".join(chunk.text for chunk in received(ready(tail))) == "€" * CHUNK_BYTES + "a??b?"


@given(st.lists(st.tuples(st.binary(max_size=300), st.booleans()), max_size=20))
def test_of_a_capped_log_every_byte_arrives_in_its_place_or_is_counted(tmp_path_factory, pieces):
    tail, chunks = tail_of(tmp_path_factory.getbasetemp()), []
    output = Output(tail.path, tail.cut_file, None, max_bytes=800, spare_bytes=0)
    for piece, agent_looks in pieces:
        output.add(piece)
        chunks += ready(tail) if agent_looks else []
    tail.end(output.close())
    whole, found = b"".join(piece for piece, _ in pieces), received(chunks + ready(tail))
    assert all(chunk.data == whole[chunk.offset :][: len(chunk.data)] for chunk in found)
    assert sum(chunk.missing_bytes + len(chunk.data) for chunk in found) == len(whole)
    assert b"".join(chunk.data for chunk in found).endswith(whole[-200:])


def test_a_log_that_was_deleted_is_counted_as_missing(tmp_path):
    (tail := tail_of(tmp_path)).end({"output_bytes": 9})
    assert [(chunk.missing_bytes, chunk.data) for chunk in received(ready(tail))] == [(9, b"")]


async def test_a_flood_holds_up_no_heartbeat_exit_or_start_and_outlasts_the_agent(folder, monkeypatch):
    """The first full batch goes out, and the others wait at the gate."""
    gate = asyncio.Event()
    turns = iter([asyncio.sleep(0)])
    slow = SimpleNamespace(**vars(asyncio) | {"sleep": lambda _: next(turns, None) or gate.wait()})
    script = "echo ready; until [ -e go ]; do sleep 0.02; done; seq 1000000"
    async with running_node(folder) as node:
        attempt = (await node.running(script, workdir=str(folder))).attempt
        await node.down()
        (folder / "go").touch()
        await until((node.folder_of(attempt) / "exit.json").exists)
        monkeypatch.setattr(log_shipper, "asyncio", slow)
        await node.up()
        expected = "ready\n" + "".join(f"{number + 1}\n" for number in range(1_000_000))
        assert (await node.ended(attempt)).output_bytes == len(expected)
        await node.forget(attempt)
        assert await node.shipped((await node.run("echo next")).attempt) == "next\n"
        await node.next(Heartbeat, lambda beat: beat.sequence == 2)
        assert len(await node.shipped(attempt)) < len(expected) / 2

        await node.down()
        gate.set()
        await node.up()
        await until(lambda: not list(node.agent.journal.folder.glob("unsent/*")))
        assert await node.shipped(attempt) == expected
