"""A thread for calls that may never return. Unlike a thread pool's, it does not keep the process alive."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

MAX_CALL_S = 15
"""After this a GPU counts as hung. Under load the driver may take 10 s to look up a handle."""


class Worker:
    """Makes its calls in turn."""

    def __init__(self) -> None:
        self._calls: SimpleQueue[tuple[Callable[[], Any], float, Future[Any]] | None] = SimpleQueue()
        self._deadline_s: float | None = None
        self._thread = threading.Thread(target=self._work, name="gpu", daemon=True)
        self._thread.start()

    @property
    def hung(self) -> bool:
        """Whether the call in progress has passed its limit."""
        deadline_s = self._deadline_s
        return deadline_s is not None and time.monotonic() > deadline_s

    def submit(self, call: Callable[[], T], limit_s: float) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put((call, limit_s, future))
        return future

    def close(self) -> None:
        """The calls submitted so far are still made."""
        self._calls.put(None)

    def join(self) -> None:
        """After `close`: wait for the last call, unless one hangs."""
        while self._thread.is_alive() and not self.hung:
            self._thread.join(0.1)

    def _work(self) -> None:
        for call, limit_s, future in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                self._deadline_s = time.monotonic() + limit_s
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)
                self._deadline_s = None


def in_background(call: Callable[[], T]) -> Future[T]:
    worker = Worker()
    future = worker.submit(call, MAX_CALL_S)
    worker.close()
    return future
