"""Other sites' pages, bad input, and the limits."""

import json
import os
import re
import socket
from contextlib import ExitStack, suppress

import jsonschema
import psutil
import pytest

from slicewise.events.requests import MAX_REQUEST_BYTES
from slicewise_gateway.auth import rate_limits
from slicewise_gateway.server import uvicorn_server
from slicewise_gateway.settings import GatewaySettings
from tests.e2e.cluster import eventually
from tests.services.gateway.served import serving
from tests.tools.cli.views import job, node

JSON = {"Content-Type": "application/json"}
SECRET = "hunter2"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    settings = GatewaySettings(allowed_hosts=frozenset({"gpus.example.org"}))
    with serving(str(tmp_path_factory.mktemp("bus")), settings) as gateway:
        gateway.publish(job("a", tenant="ada"), node("n0"))
        yield gateway, gateway.http(gateway.token("ada"))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example:7600"}, 403),
        ({"Host": "[bad"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:7600", "Origin": "http://localhost:8888"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "localhost:7600", "Origin": "http://localhost:7600", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "GPUs.example.org.", "Sec-Fetch-Site": "none"}, 200),
        ({"Host": "[::1]:7600"}, 200),
    ],
)
def test_only_its_own_pages_and_names_are_answered(shared, headers, status):
    response = shared[1].get("/v1/me", headers=headers)
    assert response.status_code == status
    assert response.headers["content-security-policy"].startswith("default-src 'none'")
    assert not [name for name in response.headers if name.startswith("access-control")]


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        ('{"command": ["x"]}', {"Content-Type": "text/plain"}, 415, "Content-Type: application/json"),
        (f'{{"env": {{"KEY": "{SECRET}"}}', JSON, 400, "not valid JSON"),
        (f'{{"command": ["x"], "env": {{"{SECRET}": 1}}}}', JSON, 400, "env: it should be a valid string"),
        (f'{{"command": ["x"], "evn": {{"KEY": "{SECRET}"}}}}', JSON, 400, "did you mean 'env'"),
        ('{"command": "python train.py"}', JSON, 400, "it must be a list"),
        ("[]", JSON, 400, "not a JSON object"),
        ("", {}, 400, "command is missing"),
        ('{"estimate":' + "[" * 100 + "]" * 100 + "}", JSON, 400, "nested deeper"),
        ("[" * 100_000, JSON, 400, "not valid JSON"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_body_is_named_without_its_environment(shared, body, headers, status, cause):
    response = shared[1].post("/v1/jobs", content=body, headers=headers)
    assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text
    assert SECRET not in response.text


@pytest.mark.parametrize(
    ("url", "status", "cause"),
    [
        ("/v1/jobs?state=done", 400, "state: it should be 'queued', "),
        ("/v1/jobs?limit=0", 400, "limit: it should be greater"),
        ("/v1/jobs?cursor=é", 400, "the cursor is not one"),
        ("/v1/jobs?pool=a/b", 400, "pool must be a short name"),
        ("/v1/jobs?status=running", 400, "unknown parameter 'status'; did you mean 'state'"),
        ("/v1/jobs/%00", 400, "id must be a short name"),
        ("/v1/find", 400, "name: Field required"),
        ("/v1/job", 404, "/openapi.json lists the routes"),
        ("/v1/jobs/a/cancel", 405, "/openapi.json lists the routes"),
        ("/docs", 404, "not found"),
    ],
)
def test_a_bad_url_is_named(shared, url, status, cause):
    response = shared[1].get(url)
    assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text


def connect(gateway):
    return socket.create_connection(("127.0.0.1", int(gateway.url.rpartition(":")[2])), timeout=60)


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 9000000000\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\nfffffff\r\n" + b" " * (MAX_REQUEST_BYTES + 1),
    ],
    ids=["declared", "chunked"],
)
def test_a_large_body_is_refused_before_it_has_arrived(shared, rest):
    gateway, ada = shared
    head = f"POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nAuthorization: {ada.headers['authorization']}\r\n"
    with connect(gateway) as connection:
        connection.sendall(head.encode() + rest)
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_a_connection_that_never_finishes_its_headers_is_closed(shared, monkeypatch):
    monkeypatch.setattr(uvicorn_server, "MAX_HEADERS_S", 0.05)
    with connect(shared[0]) as connection, suppress(ConnectionError):
        connection.sendall(b"GET /v1/me HTTP/1.1\r\n")
        assert connection.recv(1) == b""


def test_small_answers_are_not_held_back(gateway):
    with connect(gateway) as connection:
        connection.sendall(b"GET /v1/me HTTP/1.1\r\nHost: localhost\r\n\r\n")
        connection.recv(1)
        [theirs] = (c for c in psutil.Process().net_connections() if c.raddr == connection.getsockname())
        with socket.socket(fileno=os.dup(theirs.fd)) as accepted:
            assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_one_tenants_flood_leaves_the_others_alone(shared, monkeypatch):
    monkeypatch.setattr(rate_limits, "MAX_BURST_REQUESTS", 3)
    monkeypatch.setattr(rate_limits, "MAX_REQUESTS_PER_S", 0.001)
    eager, calm = (shared[0].http(shared[0].token(name)) for name in ("eager", "calm"))
    assert [eager.get("/v1/me").status_code for _ in range(4)] == [200, 200, 200, 429]
    assert eager.get("/v1/me").headers["retry-after"] == "1"
    assert calm.get("/v1/me").status_code == 200


@pytest.mark.parametrize(
    ("limit", "url"),
    [("MAX_OPEN_REQUESTS", "/v1/events/jobs"), ("MAX_OPEN_LOGS", "/v1/jobs/a/logs?follow=1")],
)
def test_open_streams_are_limited_until_they_close(shared, monkeypatch, limit, url):
    monkeypatch.setattr(rate_limits, limit, 2)
    http = shared[0].http(shared[0].token(name := limit.lower()))
    shared[0].publish(job("a", tenant=name))

    def statuses():
        with ExitStack() as streams:
            return [streams.enter_context(http.stream("GET", url)).status_code for _ in range(3)]

    assert statuses() == [200, 200, 429]
    eventually(lambda: statuses() == [200, 200, 429])


def test_the_document_is_whole_and_describes_the_answers(shared):
    gateway, ada = shared
    document = gateway.http().get("/openapi.json").json()
    assert set(re.findall(r"#/components/schemas/([\w-]+)", json.dumps(document))) <= set(
        document["components"]["schemas"]
    )
    for path in ("/v1/jobs", "/v1/jobs/{id}", "/v1/nodes", "/v1/accounts", "/v1/me"):
        schema = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.validate(
            ada.get(path.format(id="a")).json(), schema | {"components": document["components"]}
        )
