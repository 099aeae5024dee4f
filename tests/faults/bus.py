"""Modelled topics, and what every modelled shell does with them."""

from collections import defaultdict

import orjson

from slicewise.bus.kafka.clients import TIMEOUT_S
from slicewise.bus.protocol import Message, Record
from slicewise.errors import BadInput
from slicewise.events.redact import rejection

POOL = "default"
INBOX, STATE, COMMANDS = f"inbox.{POOL}", f"state.{POOL}", f"commands.{POOL}"


def commands_for(node):
    return f"{COMMANDS}/{node}"


def event_in(record):
    """Its fields, unless it is one of the bad messages, none of which begins as a real event does."""
    return orjson.loads(record.value) if (record.value or b"").startswith(b'{"version":1,') else None


def set_aside(record, error):
    """A real shell also sets aside what makes its core raise. Here that fails the run."""
    if not isinstance(error, BadInput):
        raise error
    return Message.of(rejection(record.value, record.origin, record.time_s, str(error)))


class Bus:
    """Each topic is one partition, but `commands` has one for each node."""

    def __init__(self, world):
        self._world = world
        self.topics = defaultdict(list)
        self.readers = defaultdict(list)
        self.skew_s = 0.0
        self.down_until_s = 0.0

    def append(self, messages):
        world, records = self._world, []
        for message in messages:
            name = commands_for(message.key) if message.topic == COMMANDS else message.topic
            topic = self.topics[name]
            record = Record(name, 0, len(topic), world.wall_s(self.skew_s), message.key, message.value)
            topic.append(record)
            records.append(record)
            world.trace.record(record)
            world.ledger.appended(record)
            world.injector.appended(record)
            for reader in self.readers[name]:
                reader.poke()
        return records


class Service:
    """A process on the bus. As under `keep_running`, each run builds its state from what is durable."""

    reads = ""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.up = False
        self.offset = 0
        self.mute_until_s = self.deaf_until_s = self.slow_until_s = self.frozen_until_s = 0.0
        self._run = 0
        self._reading = False
        world.bus.readers[self.reads].append(self)
        self.stop(world.random.uniform(0, 1))

    def begin(self):
        raise NotImplementedError

    def take(self, records):
        raise NotImplementedError

    def stop(self, pause_s):
        """Ends this run, by a crash or an error. The next begins after the pause."""
        self._run += 1
        self.up = self._reading = False
        self.later(pause_s, self._connect)

    def later(self, delay_s, action, *arguments):
        """Not once this run has ended, nor while it is frozen."""
        self.world.after(delay_s, self._act, self._run, action, arguments)

    def every(self, period_s, action):
        self.later(period_s, self.every, period_s, action)
        action()

    def send(self, messages, then=None):
        """A send that times out ends the run, and may still be appended after the next has begun."""
        world = self.world
        world.after(self.lag_s(), self._arrive, self._run, messages, then, world.now_s + TIMEOUT_S)

    def poke(self):
        if self.up and not self._reading and self.offset < len(self.world.bus.topics[self.reads]):
            self._reading = True
            self.later(self.lag_s(), self._read)

    def lag_s(self):
        slow = self.world.now_s < self.slow_until_s
        return self.world.random.random() * (4 if slow else 0.05)

    @property
    def can_send_s(self):
        return max(self.mute_until_s, self.world.bus.down_until_s)

    @property
    def can_read_s(self):
        return max(self.deaf_until_s, self.world.bus.down_until_s)

    @property
    def troubled_until_s(self):
        if not self.up:
            return self.world.now_s
        return max(self.can_send_s, self.can_read_s, self.slow_until_s, self.frozen_until_s)

    def _act(self, run, action, arguments):
        if run != self._run:
            return
        if self.world.now_s < self.frozen_until_s:
            self.later(self.frozen_until_s - self.world.now_s + self.lag_s(), action, *arguments)
        else:
            action(*arguments)

    def _connect(self):
        if (wait_s := max(self.can_send_s, self.can_read_s) - self.world.now_s) > 0:
            self.later(wait_s + self.lag_s(), self._connect)
        else:
            self.up = True
            self.begin()
            self.poke()

    def _read(self):
        if (wait_s := self.can_read_s - self.world.now_s) > 0:
            self.later(wait_s + self.lag_s(), self._read)
            return
        self._reading = False
        if records := self.world.bus.topics[self.reads][self.offset :]:
            self.take(records)

    def _arrive(self, run, messages, then, deadline_s):
        world = self.world
        if run != self._run and world.chance(0.5):
            return
        if (wait_s := self.can_send_s - world.now_s) > 0:
            if self.can_send_s > deadline_s and run == self._run:
                self.later(deadline_s - world.now_s, self._time_out)
            world.after(wait_s + self.lag_s(), self._arrive, run, messages, then, deadline_s)
            return
        world.bus.append(messages)
        if run != self._run:
            world.happened("a dead run's send is appended late", self.name)
            return
        if world.now_s < self.slow_until_s and world.chance(0.2):
            world.happened("a send is appended twice", self.name)
            world.bus.append(messages)
        if then:
            self._act(run, then, ())

    def _time_out(self):
        self.world.happened("a send times out", self.name)
        self.stop(self.world.random.uniform(0.1, 5))
