"""What both buses promise. Topic names here never carry Kafka's prefix."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

from slicewise.bus.topics import Topic
from slicewise.errors import Unavailable
from slicewise.events.base import Event
from slicewise.events.codec import encode

BATCH_RECORDS = 500
END = -1
"""As an offset: only what is appended from now on."""


class Fenced(Unavailable):
    """Another instance has taken over the lease. Nothing of the failed commit is visible."""


# Not frozen, which would make these several times slower to build.
@dataclass(slots=True)
class Message:
    topic: str
    key: str | None
    value: bytes | None
    """None deletes the key from a compacted topic."""

    @classmethod
    def of(cls, event: Event) -> "Message":
        topic, key = event.route()
        return cls(topic, key, encode(event))


@dataclass(slots=True)
class Record:
    topic: str
    partition: int
    offset: int
    """Rising within a partition, with gaps."""
    time_s: float
    key: str | None
    value: bytes | None

    @property
    def origin(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}"


class Reader(Protocol):
    async def read(self, timeout_s: float) -> list[Record]:
        """The next committed records as soon as there are any, or none after the timeout."""

    def backlog(self) -> AsyncIterator[list[Record]]:
        """At least all that was committed before this call, in batches."""


class GroupReader(Protocol):
    async def read(self, timeout_s: float) -> list[Record]: ...

    async def commit(self) -> None:
        """Mark all that was read as done. The rest goes to the group again."""

    async def committed(self) -> dict[tuple[str, int], int]:
        """The first offset that is not done, by topic and partition, of this member's share."""


class Lease(Protocol):
    @property
    def confirmed_offset(self) -> int:
        """In the changelog. Readers have been able to see all of each commit before it.

        A later commit may yet lose its records in some partitions, if this owner dies.
        """

    async def commit(self, messages: Sequence[Message]) -> None:
        """Append all or none. Raises `Fenced` once the lease has passed on, even with no messages."""


class Bus(Protocol):
    """Failures raise `Unavailable`. Records with one key keep their order."""

    trim_every_s: float

    @property
    def address(self) -> str: ...

    async def create(self, topics: Iterable[Topic]) -> None:
        """Make the topics that are missing, and check the others."""

    async def topics(self) -> set[str]: ...

    async def send(self, messages: Sequence[Message]) -> None:
        """Durable on return."""

    def reader(
        self, topic: str, *, offset: int = 0, key: str | None = None, since_s: float = 0
    ) -> AbstractAsyncContextManager[Reader]:
        """Read without a group. An offset other than 0 or `END` suits only a topic of one partition.

        Records from before `since_s` may be left out.
        """

    def group(self, name: str, topic: str) -> AbstractAsyncContextManager[GroupReader]:
        """Share `topic` and every `topic.*` with the other members of a group, at least once."""

    def lease(self, topic: str, writes: Sequence[str] = ()) -> AbstractAsyncContextManager[Lease]:
        """Wait to become the one owner of a topic, and fence the owner before.

        `writes` are the topics that its commits go to: first its changelog, which is `topic` by default.
        """

    async def trim(self, topic: Topic, partition: int, before_offset: int) -> None:
        """Let go of records that are both read and past the topic's limits."""

    async def is_trimmed(self, topic: str) -> bool:
        """Whether the topic has lost its first records to its limits."""

    async def lag(self, topic: str, *, group: str | None = None, offset: int = 0) -> int:
        """How many records of `topic` and every `topic.*` a group has yet to commit, or follow an offset."""

    async def erase(self, topic: Topic, partition: int, before_offset: int, in_clear: bool = False) -> None:
        """Take the environments in records that were read off the disk. Call it every few seconds.

        Kafka can only delete whole records, so it leaves them to `trim` and its limits, unless `in_clear`.
        """

    async def close(self) -> None: ...


async def publish(bus: Bus, events: Iterable[Event]) -> None:
    if messages := [Message.of(event) for event in events]:
        await bus.send(messages)


def fold(values: dict[str, bytes], records: Iterable[Record]) -> None:
    """Apply a compacted topic's records to its table."""
    for record in records:
        if record.value is None:
            values.pop(record.key or "", None)
        elif record.key:
            values[record.key] = record.value


async def latest(reader: Reader, so_far: dict[str, bytes] | None = None) -> dict[str, bytes]:
    """What a compacted topic holds now, by key."""
    values = {} if so_far is None else so_far
    async for records in reader.backlog():
        fold(values, records)
    return values
