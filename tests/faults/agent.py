"""The agent's shell, around its real core and the real `apply_layout`. Each run is one incarnation."""

from collections import deque

from slicewise.bus.protocol import Message
from slicewise.events.base import Event
from slicewise.events.codec import Decoder
from slicewise.events.commands import Command
from slicewise.events.inbox import Leaving
from slicewise_agent.core import AgentCore
from slicewise_agent.core import instructions as local
from slicewise_agent.core.activity import Windows
from slicewise_agent.node import gpu_actions
from tests.faults.bus import POOL, Service, commands_for, set_aside
from tests.faults.gpu import Killed

HEARTBEAT_S = 2
_STALE_AFTER_S = 20
_WINDOWS = Windows(window_s=5, repeat_s=20)
_decode = Decoder(Command)


class Agent(Service):
    def __init__(self, world, node):
        self._node, self.reads = node, commands_for(node.name)
        self._core, self._above = None, 0
        self._gpu_calls = deque()
        self.dies_at_launch, self.refuses_until_s = False, 0.0
        super().__init__(world, node.name)

    def crash(self, pause_s):
        self._above = 0
        self._gpu_calls.clear()
        self.stop(pause_s)

    def leave(self, pause_s):
        if self.up:
            self.send([Message.of(Leaving(pool=POOL, node=self.name, incarnation=self.identity.incarnation))])
        self.stop(pause_s)

    def stop(self, pause_s):
        """Unless the process died, the driver call under way runs to its end."""
        self._core = None
        if self._gpu_calls and self.world.chance(0.5):
            self._call_driver()
        self._gpu_calls.clear()
        super().stop(pause_s)

    def begin(self):
        node = self._node
        self.offset = len(self.world.bus.topics[self.reads])
        node.incarnation = max(self._above + 1, node.incarnation + 1, int(node.wall_s * 1000))
        self.identity = local.Identity(
            POOL, node.name, f"journal-{node.journals}", node.incarnation, node.may_switch_mig, host=node.host
        )
        adopted = [entry.assignment for entry in node.journal.values()]
        self._core = AgentCore(self.identity, map(gpu_actions.observe, node.gpus.values()), adopted, _WINDOWS)
        self._outbox, self._sending, self._early_halts = [], False, {}
        self._told_started, self._told_ended = set(), set()
        self._post(Message.of(self._core.inventory()))
        for key, entry in node.journal.items():
            if entry.started_s is None:
                entry.exited = local.Exited(key, "unplaced", "the agent stopped first", node.wall_s)
            elif not entry.exited:
                self.world.happened("a running attempt is adopted", key)
            self.notice(key)
        self._awake_s = self.world.now_s
        self.later(HEARTBEAT_S, self.every, HEARTBEAT_S, self._beat)

    def notice(self, key):
        if self._core:
            self.later(self.world.random.uniform(0, 0.5), self._attend, key)

    def take(self, records):
        if self._was_suspended():
            return
        for record in records:
            self.offset += 1
            try:
                command = _decode(record.value)
            except Exception as error:
                self._post(set_aside(record, error))
                continue
            self._tell_core(command)
            if not self._core:
                return

    def _was_suspended(self):
        if self.world.now_s - self._awake_s > _STALE_AFTER_S:
            self.world.happened("a suspended agent drops its commands", self.name)
            self.stop(0.1)
        self._awake_s = self.world.now_s
        return not self._core

    def _beat(self):
        if self._was_suspended():
            return
        for key, process in list(self._node.processes.items()):
            if key in self._told_started and all(self._answers(uuid) for uuid in process.place.gpus):
                self._tell_core(process.measure())
        for gpu in self._node.gpus.values():
            self._tell_core(gpu_actions.observe(gpu))
        self._tell_core(local.HeartbeatDue())

    def _answers(self, uuid):
        return self._node.gpus[uuid].lost_until_s <= self.world.now_s

    def _attend(self, key):
        if not (entry := self._node.journal.get(key)) or key in self._told_ended:
            return
        if entry.started_s is not None and key not in self._told_started:
            self._told_started.add(key)
            self._tell_core(local.Launched(key, entry.started_s))
        if entry.exited:
            self._told_ended.add(key)
            self._tell_core(entry.exited)

    def _tell_core(self, event):
        outputs = self._core.handle(event, self._node.wall_s)
        if outputs and isinstance(event, Event):
            self.world.judge.obeyed(self, event)
        for output in outputs:
            if isinstance(output, Event):
                self._post(Message.of(output))
            elif self._core:
                self._carry_out(output)

    def _carry_out(self, instruction):
        node = self._node
        match instruction:
            case local.ApplyLayout() | local.Uncordon():
                self._gpu_calls.append(instruction)
                self.later(self.world.random.uniform(0.05, 1.5), self._finish_gpu_call)
            case local.Launch():
                self.later(
                    self.world.random.choice([0, 0, 0, 3]) * self.world.random.random(),
                    self._launch,
                    instruction,
                )
            case local.Halt() if instruction.key not in node.journal:
                self._early_halts[instruction.key] = instruction
            case local.Halt():
                node.journal[instruction.key].halt = instruction
                if process := node.processes.get(instruction.key):
                    process.signal(instruction)
            case local.Forget():
                node.journal.pop(instruction.key, None)
            case local.Reincarnate():
                self.world.happened(f"reincarnation: {instruction.reason}", self.name)
                self._above = instruction.above
                self.stop(self.world.random.uniform(0.1, 1))

    def _launch(self, order):
        key = order.assignment.attempt.key
        if self.world.now_s < self.refuses_until_s:
            self.world.happened("an agent refuses a start", self.name)
            self._tell_core(local.Exited(key, "unplaced", "the disk is full", self._node.wall_s))
            return
        self._node.add_entry(order.assignment, self._early_halts.pop(key, None))
        if self.dies_at_launch:
            self.dies_at_launch = False
            self.world.happened("an agent dies between journal and launch", self.name)
            self.crash(self.world.random.uniform(0.1, 5))
        else:
            self.later(self.world.random.uniform(0, 0.2), self._spawn, order.start)

    def _spawn(self, start):
        self._node.spawn(start)
        self.notice(start.attempt.key)

    def _finish_gpu_call(self):
        if observation := self._call_driver():
            self._tell_core(observation)
        else:
            self.world.happened("an agent dies inside a repartition", self.name)
            self.crash(self.world.random.uniform(0.1, 5))

    def _call_driver(self):
        """None if that killed the agent."""
        order = self._gpu_calls.popleft()
        if isinstance(order, local.Uncordon):
            self.world.happened("a cordon is lifted", gpu := self._node.gpus[order.gpu])
            gpu.cordoned = False
            return gpu_actions.observe(gpu)
        gpu = self._node.gpus[order.uuid]
        try:
            done = gpu_actions.repartition(gpu, order, self.identity)
        except Killed:
            gpu.kills_agent = False
            return None
        if "in use" in done.error:
            self.world.happened("a slice in use is not destroyed", gpu)
        return done

    def _post(self, message):
        self._outbox.append(message)
        if not self._sending:
            self._sending = True
            self.later(0, self._flush)

    def _flush(self):
        messages, self._outbox = self._outbox, []
        self._sending = bool(messages)
        if messages:
            self.send(messages, self._flush)
