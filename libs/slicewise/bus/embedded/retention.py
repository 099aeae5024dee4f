"""Finds the records of the embedded bus that are past their topic's limits on age and size.

It runs every few seconds, so it measures each record only once. As a broker does, it remembers the sizes of
segments of a topic, and drops the oldest segment whole.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from slicewise.bus.embedded.database import Database, Segment
from slicewise.bus.topics import Topic
from slicewise.units import MIB

_MAX_SEGMENT_BYTES = 4 * MIB
"""A segment is deleted in one transaction, which stops all other writers."""
_MIN_SEGMENTS = 16
"""In a full topic, so that dropping one loses little."""


@dataclass
class _Measured:
    segments: deque[Segment] = field(default_factory=deque)
    size_bytes: int = 0
    end: int = 0
    """The first offset that has not been measured."""
    deleted_to: int = 0


class Retention:
    """For one thread at a time. Of a compacted topic, only the tombstones count and expire."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._measured: defaultdict[str, _Measured] = defaultdict(_Measured)

    def expired(self, read: Topic, before_offset: int) -> Iterator[tuple[Topic, Segment]]:
        """Of the topic that is `read` up to this offset, and of all that wait for no reader.

        The caller deletes each segment before it asks for the next.
        """
        with closing(Database(self._path)) as database:
            end = database.end_offset()
            others = [(topic, end) for topic in database.limits() if topic.keeps != "unread"]
            for topic, last in [(read, min(before_offset, end)), *others]:
                measured = self._measured[topic.name]
                old_to = min(last, database.first_younger(topic.name, measured.deleted_to, topic.max_age_s))
                delete_to = max(old_to, _surplus_end(database, topic, measured, last))
                for segment in _segments(database, topic, measured.deleted_to, delete_to):
                    if segment.size_bytes:
                        yield topic, segment
                measured.deleted_to = max(measured.deleted_to, delete_to)


def _surplus_end(database: Database, topic: Topic, measured: _Measured, end: int) -> int:
    """Measures what is new before `end`, and gives the offset from which the rest fits the topic's limit."""
    segments = measured.segments
    for new in _segments(database, topic, measured.end, end):
        measured.size_bytes += new.size_bytes
        measured.end = new.end
        if segments and (joined := segments[-1].size_bytes + new.size_bytes) <= _segment_bytes(topic):
            segments[-1] = replace(segments[-1], end=new.end, size_bytes=joined)
        else:
            segments.append(new)
    while measured.size_bytes > topic.embedded_max_bytes:
        measured.size_bytes -= segments.popleft().size_bytes
    return segments[0].start if segments else measured.end


def _segments(database: Database, topic: Topic, start: int, end: int) -> Iterator[Segment]:
    while segment := database.segment(topic, start, end, _segment_bytes(topic)):
        yield segment
        start = segment.end


def _segment_bytes(topic: Topic) -> int:
    return min(_MAX_SEGMENT_BYTES, topic.embedded_max_bytes // _MIN_SEGMENTS)
