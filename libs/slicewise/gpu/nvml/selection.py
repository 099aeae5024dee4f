"""Finds the GPUs that an operator names, also past those that do not answer."""

import re
import socket
from collections.abc import Callable
from dataclasses import dataclass

import pynvml

from slicewise.errors import BadInput
from slicewise.gpu import worker
from slicewise.gpu.device import HUNG
from slicewise.gpu.nvml.errors import explain
from slicewise.gpu.nvml.mig import Handle


@dataclass(frozen=True)
class Identity:
    index: int
    uuid: str
    handle: Handle = None
    failure: str = ""
    """Why there is no handle."""


def select(words: list[str], count: int) -> list[Identity]:
    if words == ["all"]:
        return [_identify(index) for index in range(count)]
    if not words:
        raise _bad_selection("no GPU is selected", count)
    indices = {str(index): index for index in range(count)}
    chosen = {indices[word]: _identify(indices[word]) for word in words if word in indices}
    for word in dict.fromkeys(word for word in words if word not in indices):
        identity = _identify_uuid(word, count, taken=set(chosen))
        if identity is None:
            raise _bad_selection(f"there is no GPU {word[:60]!r}", count)
        chosen[identity.index] = identity
    return [chosen[index] for index in sorted(chosen)]


def _identify(index: int) -> Identity:
    try:
        return _in_time(lambda: _read_identity(index))
    except (pynvml.NVMLError, TimeoutError) as error:
        failure = explain(error.value) if isinstance(error, pynvml.NVMLError) else HUNG
        # The host's name keeps this placeholder for the UUID unique in a pool.
        return Identity(index, f"GPU-unknown-{socket.gethostname()}-{index}", failure=failure)


def _in_time(read: Callable[[], Identity]) -> Identity:
    return worker.in_background(read).result(worker.MAX_CALL_S)


def _read_identity(index: int) -> Identity:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    return Identity(index, pynvml.nvmlDeviceGetUUID(handle), handle)


def _search(uuid: str) -> Identity:
    handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    return Identity(pynvml.nvmlDeviceGetIndex(handle), uuid, handle)


def _identify_uuid(uuid: str, count: int, taken: set[int]) -> Identity | None:
    # NVML would also accept a slice's UUID, and answer with a handle that is no GPU's.
    if not re.fullmatch(r"GPU-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", uuid):
        return None
    try:
        return _in_time(lambda: _search(uuid))
    except pynvml.NVMLError_NotFound:
        return None
    except (pynvml.NVMLError, TimeoutError):
        return _search_past_lost_gpus(uuid, count, taken)


def _search_past_lost_gpus(uuid: str, count: int, taken: set[int]) -> Identity | None:
    """NVML's own search fails at any lost GPU. A UUID that no other GPU has must be a lost one's."""
    present = [_identify(index) for index in range(count)]
    if match := next((found for found in present if found.uuid == uuid), None):
        return match
    failed = [found for found in present if found.failure]
    likeliest = min(failed, key=lambda found: found.index in taken, default=None)
    return Identity(likeliest.index, uuid, failure=likeliest.failure) if likeliest else None


def _bad_selection(cause: str, count: int) -> BadInput:
    present = ", ".join(
        f"{found.index} ({'not answering' if found.failure else found.uuid})"
        for found in map(_identify, range(count))
    )
    return BadInput(f"{cause}; give 'all' alone, or indices or UUIDs from: {present}")
