"""Probes, lag and logs of running services."""

import asyncio
import socket
from contextlib import asynccontextmanager
from functools import partial

import pytest

from slicewise import BadInput, Unavailable
from slicewise.bus import open_bus, topics
from slicewise.bus.protocol import Message
from slicewise.service.runner import announce, keep_running
from slicewise.service.vitals import Vitals
from slicewise_cli.serving import monitor, monitor_server
from slicewise_placement.settings import PoolSettings
from slicewise_placement.shell.service import Placement
from tests.deploy import scrapes

get, value = partial(asyncio.to_thread, scrapes.get), partial(asyncio.to_thread, scrapes.value)


@pytest.fixture
async def bus(tmp_path, monkeypatch):
    monkeypatch.setattr(monitor, "_FRESH_S", 0)
    async with open_bus(tmp_path, create=True) as bus:
        yield bus


@asynccontextmanager
async def running(bus, run):
    own = Vitals("placement")
    with monitor_server.serving("127.0.0.1", 0, monitor.Monitor(bus, [own])) as port:
        task = asyncio.create_task(keep_running(own, partial(run, bus)))
        try:
            yield port
        finally:
            task.cancel()
            await asyncio.wait([task])


async def says(port, text):
    async with asyncio.timeout(60):
        while text not in (answer := await get(port, "/readyz")).text:
            await asyncio.sleep(0.02)
    return answer.status_code


async def test_lag_counts_what_a_reader_has_yet_to_do(address):
    async with open_bus(address, create=True) as bus:
        await bus.create([topics.REQUESTS, topics.requests("requests.ann"), topics.inbox("a")])
        names = ["requests", "requests.ann", "inbox.a", "requests", "inbox.a"]
        await bus.send([Message(name, None, b"{}") for name in names])
        assert await bus.lag("requests", group="readers") == 3
        async with bus.group("readers", "requests") as group:
            read = 0
            while read < 3:
                read += len(await group.read(1))
            await group.commit()
            await bus.send([Message("requests.ann", None, b"{}")])
            assert await bus.lag("requests", group="readers") == 1
        async with bus.reader("inbox.a") as reader:
            first = (await reader.read(30))[0]
        assert await bus.lag("inbox.a", offset=first.offset + 1) == 1


async def test_a_standby_is_ready_and_repeats_no_figure(bus):
    async with running(bus, Placement(PoolSettings()).run) as leader:
        assert await says(leader, "placement: ready") == 200
        async with running(bus, Placement(PoolSettings()).run) as standby:
            assert await says(standby, "placement: standby") == 200
            for name, figures in (("slicewise_leader", [1, 0]), ("slicewise_jobs", [0, None])):
                assert [await value(port, name) for port in (leader, standby)] == figures


async def test_an_outage_ends_readiness_but_not_health(bus, monkeypatch):
    may_start, fails = asyncio.Event(), asyncio.Event()

    async def run(_):
        await may_start.wait()
        may_start.clear()
        announce("ready")
        await fails.wait()
        raise Unavailable("gone")

    async def no_answer():
        raise Unavailable("gone")

    async with running(bus, run) as port:
        assert await says(port, "starting") == 503
        may_start.set()
        assert await says(port, "ready") == 200
        with monkeypatch.context() as patch:
            patch.setattr(bus, "topics", no_answer)
            assert (await says(port, "bus: down"), await value(port, "slicewise_ready")) == (503, 0)
        fails.set()
        assert (await says(port, "reconnecting"), await value(port, "slicewise_reconnects_total")) == (503, 1)
        assert [(await get(port, path)).status_code for path in ("/healthz", "/")] == [200, 404]


async def test_a_stuck_loop_is_unhealthy(bus, monkeypatch):
    monkeypatch.setattr(monitor_server, "LOOP_TIMEOUT_S", 0.05)
    with monitor_server.serving("127.0.0.1", 0, monitor.Monitor(bus, [])) as port:
        # Asked from within the loop, which therefore cannot answer.
        assert scrapes.get(port, "/healthz").status_code == 503


async def test_a_port_in_use_is_named(bus):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(BadInput, match="already in use"):
        monitor_server.serving(*taken.getsockname(), monitor.Monitor(bus, [])).__enter__()
