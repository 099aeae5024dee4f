"""Stands between a broker and itself, where it sends the markers that end a transaction."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tests.broker import JarBroker, free_port

_WRITE_TXN_MARKERS = (27).to_bytes(2)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, target_port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._target_port = target_port
        self._topic: bytes | None = None
        self.withheld = threading.Event()

    def withhold(self, topic: bytes | None) -> None:
        """From now on, the markers of every transaction that wrote to this topic."""
        self._topic = topic
        self.withheld.clear()

    def finish_request(self, request, client_address) -> None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._target_port)) as target:
            threading.Thread(target=_copy, args=(target, request), daemon=True).start()
            stream = request.makefile("rb")
            while size := stream.read(4):
                body = stream.read(int.from_bytes(size))
                if self._topic and body.startswith(_WRITE_TXN_MARKERS) and self._topic in body:
                    self.withheld.set()
                else:
                    target.sendall(size + body)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)


@contextmanager
def relay_for(broker: JarBroker) -> Iterator[Relay]:
    """Before the broker's first start."""
    port = free_port()
    with Relay(port) as relay:
        broker.add_listener("BROKER", "PLAINTEXT", port, f"127.0.0.1:{relay.server_address[1]}")
        broker.settings["inter.broker.listener.name"] = "BROKER"
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
