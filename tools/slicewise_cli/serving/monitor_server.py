"""Serves the monitor's pages over HTTP.

Requests are taken in threads and answered by the event loop. So a scrape sees a whole state, and a
stuck loop shows as a failure, not as silence.
"""

import asyncio
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from slicewise.errors import BadInput
from slicewise.service.runner import log
from slicewise_cli.serving.monitor import Answer, Monitor

MAX_MONITOR_CONNECTIONS = 64
LOOP_TIMEOUT_S = 8


@contextmanager
def serving(host: str, port: int, monitor: Monitor) -> Iterator[int]:
    """Call it in the event loop. Gives the port, which the system chooses in place of 0."""
    try:
        server = _Server(host, port, monitor)
    except OSError as error:
        raise BadInput(
            f"--metrics cannot listen on {host}:{port}: {error.strerror}; give each service its own address"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, name="monitor", daemon=True).start()
        try:
            yield server.socket.getsockname()[1]
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_MONITOR_CONNECTIONS

    def __init__(self, host: str, port: int, monitor: Monitor) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._monitor, self._loop = monitor, asyncio.get_running_loop()
        self._room = threading.Semaphore(MAX_MONITOR_CONNECTIONS)
        super().__init__((host, port), _Handler)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            # A probe that has given up is no news.
            with suppress(OSError):
                super().finish_request(request, client_address)
        finally:
            self._room.release()

    def ask(self, path: str) -> Answer:
        asked = asyncio.run_coroutine_threadsafe(self._monitor.answer(path), self._loop)
        try:
            return asked.result(LOOP_TIMEOUT_S)
        except TimeoutError:
            asked.cancel()
            return Answer(503, f"the event loop did not answer in {LOOP_TIMEOUT_S} s\n")

    def handle_error(self, request: Any, client_address: Any) -> None:
        log.exception("the monitor failed")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        status, text = self.server.ask(self.path.partition("?")[0])
        body = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Probes would fill the log."""
