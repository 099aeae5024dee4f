"""HTTP to a gateway: credentials, retries, and its errors as ours."""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any

import httpx
import orjson
from pydantic import ValidationError

from slicewise.client import waiting
from slicewise.client.job_names import NotFound
from slicewise.client.over_http.sse import EventReader, ServerSentEvent
from slicewise.errors import BadInput, SlicewiseError, Unavailable
from slicewise.events.codec import E
from slicewise.identity.logins import LOCAL_SOCKET, Login, check_encrypted, is_remote, socket_path
from slicewise.identity.peers import server_uids

MAX_OUTAGE_S = 600
"""A stream that has begun waits this long for its gateway to come back."""
MAX_THROTTLED_S = 60
_TIMEOUT = httpx.Timeout(60, connect=10)
_FIRST_ORDINARY_UID = 1000
Parameters = Mapping[str, Any]


class _Transient(Unavailable):
    """It may work a moment later."""


class _Unreachable(_Transient):
    pass


class _Throttled(_Transient):
    pass


class Connection:
    def __init__(self, url: str, login: Login) -> None:
        check_encrypted(url, login)
        self.url = url
        self._login = login
        self._client: httpx.AsyncClient | None = None

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()

    async def call(self, method: str, path: str, parameters: Parameters, body: bytes = b"") -> Any:
        """The answer's JSON."""
        return self._parsed(await self._fetch(method, path, parameters, body, until_up=False))

    async def read(
        self,
        model: type[E],
        method: str,
        path: str,
        query: Parameters,
        body: bytes = b"",
        until_up: bool = False,
    ) -> E:
        """With `until_up` it waits a moment for a gateway that is not there yet."""
        try:
            return model.model_validate_json(await self._fetch(method, path, query, body, until_up))
        except ValidationError:
            raise self._not_a_gateway() from None

    async def _fetch(
        self, method: str, path: str, parameters: Parameters, body: bytes, until_up: bool
    ) -> bytes:
        retries = _Retries(waiting.ANSWER_TIMEOUT_S)
        while True:
            try:
                response = await self._send(method, path, parameters, body)
                async with aclosing(response):
                    return await self._content(response)
            except _Transient as error:
                if isinstance(error, _Unreachable) and not until_up:
                    raise
                await retries.pause(error)

    async def events(self, path: str, parameters: Parameters) -> AsyncGenerator[ServerSentEvent, None]:
        """For as long as they are wanted. A stream that breaks is resumed."""
        position, retries = "", _Retries(waiting.ANSWER_TIMEOUT_S)
        while True:
            try:
                response = await self._send("GET", path, parameters, b"", position)
                retries = _Retries(MAX_OUTAGE_S)
                async with aclosing(response), aclosing(self._events_in(response)) as events:
                    async for event in events:
                        position = "" if event.name == "reset" else event.position or position
                        yield event
            except _Transient as error:
                await retries.pause(error)

    async def _events_in(self, response: httpx.Response) -> AsyncGenerator[ServerSentEvent, None]:
        if not response.headers.get("content-type", "").startswith("text/event-stream"):
            raise self._not_a_gateway()
        reader = EventReader()
        with suppress(httpx.TransportError):
            async for received in response.aiter_bytes():
                for event in reader.events(received):
                    if event.name == "error":
                        raise self._error(self._parsed(event.data)["status"], event.data)
                    yield event
        raise _Transient(f"the gateway at {self.url} broke off a stream")

    async def _send(
        self, method: str, path: str, parameters: Parameters, body: bytes, position: str = ""
    ) -> httpx.Response:
        self._client = client = self._client or _open(self.url, self._login)
        headers = {"Content-Type": "application/json" if body else "", "Last-Event-ID": position}
        request = client.build_request(
            method,
            f"/v1{path}",
            params={name: _query_value(value) for name, value in parameters.items() if value is not None},
            headers={name: value for name, value in headers.items() if value},
            content=body,
            extensions={"trace": self._check_server},
        )
        try:
            response = await client.send(request, stream=True)
        except httpx.TransportError as error:
            raise self._unreachable(error) from None
        if not response.is_success:
            async with aclosing(response):
                raise self._error(response.status_code, await self._content(response))
        return response

    async def _content(self, response: httpx.Response) -> bytes:
        try:
            return await response.aread()
        except httpx.TransportError as error:
            raise self._unreachable(error) from None

    async def _check_server(self, step: str, details: dict[str, Any]) -> None:
        """Before anything is sent. Any local user can take a free port, to get tokens and environments."""
        is_new = step in ("connection.connect_tcp.complete", "connection.connect_unix_socket.complete")
        if not is_new or self.url.startswith("https:") or socket_path(self.url) == str(LOCAL_SOCKET):
            return
        stream = details["return_value"]
        try:
            uids = server_uids(stream.get_extra_info("socket")) - {os.geteuid(), self._login.server_uid}
        except OSError as error:
            await stream.aclose()
            raise self._unreachable(error) from None
        if (uid := max(uids, default=0)) >= _FIRST_ORDINARY_UID:
            await stream.aclose()
            raise Unavailable(
                f"{self.url} is held by the local user {uid}, so nothing was sent; "
                f"if that user runs your gateway, say so with `slicewise login {self.url} --run-by {uid}`"
            )

    def _unreachable(self, error: Exception) -> Unavailable:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            return Unavailable(
                f"the certificate of {self.url} cannot be trusted ({error}); check the host's name, "
                "or give your authority's certificate to `slicewise login --ca-file`"
            )
        cause = (
            "it took too long" if isinstance(error, httpx.TimeoutException) else str(error) or "it hung up"
        )
        return _Unreachable(
            f"no gateway answers at {self.url} ({cause}); check the address and whether it is http or https. "
            "`slicewise logout` forgets a stored one"
        )

    def _error(self, status: int, content: bytes) -> SlicewiseError:
        try:
            message = "".join(c if c.isprintable() else " " for c in orjson.loads(content)["error"])
        except (ValueError, TypeError, KeyError):
            # A proxy may speak for a gateway that is down.
            return (
                _Transient(f"{self.url} answers {status}; its gateway is down")
                if status > 500
                else self._not_a_gateway()
            )
        kinds = {404: NotFound, 429: _Throttled, 503: _Transient}
        return kinds.get(status, BadInput if status < 500 else Unavailable)(message)

    def _parsed(self, content: bytes) -> Any:
        try:
            return orjson.loads(content or b"{}")
        except orjson.JSONDecodeError:
            raise self._not_a_gateway() from None

    def _not_a_gateway(self) -> Unavailable:
        return Unavailable(f"what answers at {self.url} is not a slicewise gateway; check the address")


class _Retries:
    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._began_s = time.monotonic()
        self._pause_s = 0.05

    async def pause(self, error: _Transient) -> None:
        timeout_s = max(self._timeout_s, MAX_THROTTLED_S if isinstance(error, _Throttled) else 0)
        if time.monotonic() - self._began_s > timeout_s:
            raise error
        self._pause_s = min(2 * self._pause_s, 2)
        await asyncio.sleep(self._pause_s)


def _query_value(value: object) -> Any:
    """An argument that is not UTF-8 names nothing, as the answer will say."""
    return value[:1000].encode(errors="replace").decode() if isinstance(value, str) else value


def _open(url: str, login: Login) -> httpx.AsyncClient:
    path, is_secure = socket_path(url), url.startswith("https:")
    # Streams stay open, and must not make other calls wait for a connection.
    options: dict[str, Any] = {
        "verify": _tls_context(login, is_secure),
        "limits": httpx.Limits(max_keepalive_connections=8),
    }
    return httpx.AsyncClient(
        base_url="http://localhost" if path else url,
        headers={"Authorization": f"Bearer {login.token}"} if login.token else {},
        timeout=_TIMEOUT,
        # The environment's proxy is used only where it cannot read what passes.
        transport=None if is_remote(url) and is_secure else httpx.AsyncHTTPTransport(uds=path, **options),
        **options,
    )


def _tls_context(login: Login, is_secure: bool) -> ssl.SSLContext:
    if not is_secure:
        # Loading the system's certificates takes longer than a request.
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        return ssl.create_default_context(cafile=login.ca_file)
    except OSError as error:
        raise BadInput(f"cannot use {login.ca_file} ({error.strerror}); give a certificate in PEM") from None
