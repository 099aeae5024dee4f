"""Many agents in one process. They speak the real protocol, but have no GPUs, journal or processes."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

import orjson

from slicewise.bus import topics
from slicewise.bus.protocol import Bus, Message, Reader
from slicewise.events.base import DEFAULT, VERSION, digest
from slicewise.events.codec import encode
from slicewise.gpu.catalogue import Entry
from slicewise.gpu.emulated import EmulatedGpu
from slicewise_agent.core import AgentCore
from slicewise_agent.core.instructions import Identity
from slicewise_agent.node.gpu_actions import observe
from slicewise_agent.node.settings import AgentSettings

Json = dict[str, Any]
_INBOX = topics.inbox(DEFAULT).name
_INCARNATION = 1
_USED_MIB = 4000.0


class _Node:
    def __init__(self, name: str, gpus: list[Entry]) -> None:
        identity = Identity(DEFAULT, name, name, _INCARNATION, may_switch_mig=True)
        seen = [observe(EmulatedGpu(entry, name, index)) for index, entry in enumerate(gpus)]
        self.name = name
        self.inventory = encode(AgentCore(identity, seen).inventory())
        self.gpus: dict[str, Json] = {gpu["uuid"]: gpu for gpu in orjson.loads(self.inventory)["gpus"]}
        self.power_w = dict.fromkeys(self.gpus, 200.0)
        self.used_mib: dict[str, float] = {}
        self.sequence = 0


class ModelledAgents:
    """They answer repartitions and starts at once, and send heartbeats as often as real agents.

    With `most_running`, each start beyond that many ends the oldest job.
    """

    def __init__(
        self, cluster: dict[str, list[Entry]], most_running: int | None, on_start: Callable[[str], None]
    ) -> None:
        self._nodes = {name: _Node(name, gpus) for name, gpus in cluster.items()}
        self._most_running = most_running
        self._on_start = on_start
        self._running: deque[tuple[_Node, Json, float]] = deque()
        self._outbox = [Message(_INBOX, None, node.inventory) for node in self._nodes.values()]
        self._next_to_beat = deque(self._nodes.values())
        self._beat_s = time.monotonic()
        self.repartitions = 0

    async def run(self, bus: Bus, commands: Reader) -> None:
        while True:
            self._beat()
            if self._outbox:
                await bus.send(self._outbox)
                self._outbox = []
            for record in await commands.read(0.1):
                self._obey(orjson.loads(record.value or b""))

    def _obey(self, command: Json) -> None:
        node = self._nodes[command["node"]]
        node.sequence += 1
        if command["sequence"] != node.sequence:
            raise RuntimeError(f"expected command {node.sequence}, but got {command}")
        match command["type"]:
            case "repartition":
                self.repartitions += 1
                gpu = node.gpus[command["gpu"]] | {"layout": command["layout"]}
                self._tell(node, "gpu-changed", incarnation=_INCARNATION, sequence=node.sequence, gpu=gpu)
            case "start":
                self._start(node, command["attempt"])
            case "acknowledge":
                pass
            case _:
                raise RuntimeError(f"no job should need this command: {command}")

    def _start(self, node: _Node, attempt: Json) -> None:
        self._on_start(attempt["job"])
        node.used_mib[attempt["key"]] = _USED_MIB
        self._running.append((node, attempt, now_s := time.time()))
        self._tell(node, "attempt-started", attempt=attempt, started_s=now_s)
        if self._most_running is not None and len(self._running) > self._most_running:
            self._end(*self._running.popleft())

    def _end(self, node: _Node, attempt: Json, started_s: float) -> None:
        used_mib = node.used_mib.pop(attempt["key"])
        self._tell(
            node,
            "attempt-ended",
            attempt=attempt,
            outcome="succeeded",
            reason="it exited with status 0",
            started_s=started_s,
            ended_s=time.time(),
            exit_code=0,
            peak_mib=used_mib,
            needed_mib=used_mib,
        )

    def _beat(self) -> None:
        """The nodes take turns, so that their heartbeats are spread evenly."""
        period_s, now_s = AgentSettings("any").heartbeat_s, time.monotonic()
        self._beat_s = max(self._beat_s, now_s - period_s)
        while self._beat_s < now_s:
            self._beat_s += period_s / len(self._nodes)
            self._next_to_beat.rotate()
            node = self._next_to_beat[0]
            self._tell(
                node,
                "heartbeat",
                incarnation=_INCARNATION,
                sequence=node.sequence,
                digest=digest(sorted(node.used_mib)),
                power_w=node.power_w,
                used_mib=node.used_mib,
            )

    def _tell(self, node: _Node, kind: str, **fields: object) -> None:
        event = {"version": VERSION, "type": kind, "pool": DEFAULT, "node": node.name, **fields}
        self._outbox.append(Message(_INBOX, None, orjson.dumps(event)))
