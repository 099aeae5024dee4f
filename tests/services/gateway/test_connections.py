"""However many connections others hold, a tenant gets in."""

import asyncio
import re
import resource
import signal
import socket
import ssl
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace

import httpx
import psutil
import pytest
import trustme

from slicewise.bus import open_bus
from slicewise.bus.protocol import publish
from slicewise_gateway.server import connections
from tests.e2e.cluster import Cluster, eventually
from tests.services.agent.rig import open_folder
from tests.services.gateway.served import events_in, serving, up_to
from tests.tools.cli.views import job

OPEN_FILES = 72
HEAD = b"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\n"
SLOW_BODY = b"Content-Type: application/json\r\nContent-Length: 100\r\n\r\n{"


@pytest.fixture(scope="module")
def served():
    """A gateway with TLS and a Unix socket, in a process that may open few files."""
    with open_folder() as folder, Cluster(str(folder / "state"), folder) as cluster:
        with serving(cluster.address) as first:
            tokens = {name: first.token(name) for name in ("ada", "eve")}
        authority, pair, path = trustme.CA(), str(folder / "pair.pem"), str(folder / "socket")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
        authority.configure_trust(trust := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        options = "--listen", "0", "--socket", path, "--tls-cert", pair, "--tls-key", pair
        cluster.start("gateway", "serve", "gateway", *options)
        cluster.wait_for_log("gateway", "ready")
        resource.prlimit(cluster.processes["gateway"].pid, resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
        port = int(re.search(r"https://127.0.0.1:(\d+)", cluster.service_logs())[1])
        yield SimpleNamespace(cluster=cluster, tokens=tokens, trust=trust, path=path, port=port)


def connect(served, way):
    if way == "unix":
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(served.path)
        return connection
    connection = socket.create_connection(("127.0.0.1", served.port), timeout=20)
    return served.trust.wrap_socket(connection, server_hostname="127.0.0.1") if way == "tls" else connection


def as_ada(served, way):
    # Less patient than the gateway is with a silent connection.
    return httpx.Client(
        base_url="http://localhost" if way == "unix" else f"https://127.0.0.1:{served.port}",
        transport=httpx.HTTPTransport(uds=served.path if way == "unix" else None, verify=served.trust),
        headers={"Authorization": f"Bearer {served.tokens['ada']}"},
        timeout=20,
    )


@contextmanager
def suspended(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


FLOODS = {
    "no handshake": ("tcp", b""),
    "half a handshake": ("tcp", b"\x16\x03\x01\x02\x00\x01"),
    "idle": ("tls", b""),
    "half a request": ("tls", HEAD),
    "slow body": ("tls", HEAD + SLOW_BODY),
    "idle on the socket": ("unix", b""),
    "a tenant's slow bodies": ("unix", HEAD + b"Authorization: Bearer TOKEN\r\n" + SLOW_BODY),
    "a tenant's streams": (
        "tls",
        b"GET /v1/events/jobs HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer TOKEN\r\n\r\n",
    ),
}


@pytest.mark.parametrize("flood", FLOODS)
def test_a_tenant_gets_in_and_keeps_its_stream(served, flood):
    way, sent = FLOODS[flood]
    with ExitStack() as stack:
        stream = stack.enter_context(
            stack.enter_context(as_ada(served, "tls")).stream("GET", "/v1/events/jobs")
        )
        up_to(events := events_in(stream), "synced")
        # Without a handshake to wait for, the whole flood can arrive before any of it is accepted.
        with nullcontext() if way == "tls" else suspended(served.cluster.processes["gateway"]):
            for _ in range(OPEN_FILES):
                stack.enter_context(connect(served, way)).sendall(
                    sent.replace(b"TOKEN", served.tokens["eve"].encode())
                )
        for own_way in ("tls", "unix"):
            assert stack.enter_context(as_ada(served, own_way)).get("/v1/me").json()["tenant"] == "ada"
        send(served, job(name := f"j{list(FLOODS).index(flood)}", tenant="ada"))
        assert ("job", name) in up_to(events, "synced")[0]
    log = served.cluster.service_logs()
    assert 1 <= log.count("too many connections") <= 5 and "Traceback" not in log


def send(served, event):
    async def run():
        async with open_bus(served.cluster.address) as bus:
            await publish(bus, [event])

    asyncio.run(run())


def test_room_is_made_also_when_other_files_fill_the_limit(served):
    pid = served.cluster.processes["gateway"].pid
    with ExitStack() as stack:
        stack.callback(resource.prlimit, pid, resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
        eventually(lambda: len(psutil.Process(pid).net_connections("tcp")) <= 2)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (psutil.Process(pid).num_fds() + 3, OPEN_FILES))
        for _ in range(20):
            stack.enter_context(connect(served, "tcp"))
        assert stack.enter_context(as_ada(served, "tls")).get("/v1/me").status_code == 200


@pytest.mark.parametrize("peers", [["flood"] * 100, [f"flood{number}" for number in range(100)]])
async def test_a_flood_loses_its_own_connections_first(monkeypatch, peers):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 20)
    held, closed = connections.Connections(), []
    for peer in [*peers[:90], "proxy", "proxy", *peers[90:]]:
        held.add(connections.Connection(peer, partial(closed.append, peer), is_idle=lambda: True))
    assert len(closed) == 82 and "proxy" not in closed
