"""The embedded bus's file: its tables, and every statement run on them."""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slicewise.bus.protocol import BATCH_RECORDS, Fenced, Message, Record
from slicewise.bus.topics import Topic
from slicewise.errors import BadInput, Unavailable

FORMAT_VERSION = 1
_BUSY_TIMEOUT_S = 30
_ROWS_PER_STATEMENT = 50
_WIPED_PAGES_AT_ONCE = 1000
_TABLES = (
    "CREATE TABLE topics (name TEXT PRIMARY KEY, keeps TEXT, max_age_s REAL, max_bytes INTEGER)",
    # Offsets are shared by all topics and never used again.
    "CREATE TABLE records (offset INTEGER PRIMARY KEY AUTOINCREMENT, topic TEXT NOT NULL,"
    " time_s REAL NOT NULL, key TEXT, value BLOB)",
    "CREATE INDEX by_topic ON records (topic, offset)",
    "CREATE INDEX by_key ON records (topic, key, offset) WHERE key IS NOT NULL",
    "CREATE TABLE groups (name TEXT PRIMARY KEY, offset INTEGER NOT NULL)",
    "CREATE TABLE leases (topic TEXT PRIMARY KEY, generation INTEGER NOT NULL)",
)
_PAGE_BYTES = 8192
"""A job's records take about 2 KiB each, and would leave a third of a smaller page empty."""
_SEGMENT_RECORDS = 5000
ROW_BYTES = 80
"""About what a record takes beside its key and value, in the table and its indexes."""
_RECORD_BYTES = f"{ROW_BYTES} + 2 * coalesce(length(key), 0) + coalesce(length(value), 0)"
_EXPIRES = "(:keeps != 'latest' OR value IS NULL)"
"""A compacted topic loses only its tombstones."""
_IN_RANGE = "topic = :topic AND offset >= :start AND offset < :end"


@dataclass(frozen=True, slots=True)
class Segment:
    """A topic's records from one offset to just before another."""

    start: int
    end: int
    size_bytes: int
    """Of those that can expire."""


@dataclass(frozen=True, slots=True)
class Write:
    messages: Sequence[Message] = ()
    lease: tuple[str, int] | None = None
    """Only while this topic's lease is of this generation."""
    group_offset: tuple[str, int] | None = None


class Database:
    """One connection, for one thread at a time."""

    def __init__(self, path: Path, busy_timeout_s: float = _BUSY_TIMEOUT_S) -> None:
        self.path = path
        self._keeps: dict[str, str] = {}
        with self._errors():
            self._sql = sqlite3.connect(
                path, timeout=busy_timeout_s, isolation_level=None, check_same_thread=False
            )
            self._sql.execute("PRAGMA synchronous = FULL")
            # Deleted records held environments.
            self._sql.execute("PRAGMA secure_delete = ON")

    def close(self) -> None:
        self._sql.close()

    def format_version(self) -> int:
        version: int = self._query("PRAGMA user_version")[0][0]
        if version > FORMAT_VERSION:
            raise BadInput(f"{self.path} has format {version}, from a newer slicewise; upgrade this one")
        return version

    def initialise(self) -> None:
        self._query(f"PRAGMA page_size = {_PAGE_BYTES}")
        self._query("PRAGMA journal_mode = WAL")
        with self._transaction():
            for statement in _TABLES:
                self._sql.execute(statement)
            self._sql.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def newest(self, after_offset: int, limit: int) -> list[tuple[int, str, str | None]]:
        """Offset, topic and key of the last records, the latest first."""
        return self._query(
            "SELECT offset, topic, key FROM records WHERE offset > ? ORDER BY offset DESC LIMIT ?",
            (after_offset, limit),
        )

    def create(self, topics: Iterable[Topic]) -> None:
        with self._transaction():
            rows = [(topic.name, topic.keeps, topic.max_age_s, topic.embedded_max_bytes) for topic in topics]
            self._sql.executemany("INSERT OR REPLACE INTO topics VALUES (?, ?, ?, ?)", rows)

    def topics(self) -> set[str]:
        self._keeps = dict(self._query("SELECT name, keeps FROM topics"))
        return set(self._keeps)

    def limits(self) -> list[Topic]:
        return [Topic(name, 1, *limits) for name, *limits in self._query("SELECT * FROM topics")]

    def is_compacted(self, topic: str) -> bool:
        return self._keeps.get(topic) == "latest"

    def require(self, topic: str) -> None:
        if topic not in self._keeps and topic not in self.topics():
            raise Unavailable(f"{self.path} has no topic {topic}; start `slicewise dev` or the services")

    def append(self, writes: Sequence[Write]) -> list[Unavailable | None]:
        """One transaction, so one wait for the disk. A write that is refused does not affect the others."""
        with self._transaction():
            refusals = [self._refusal(write) for write in writes]
            accepted = [write for write, refusal in zip(writes, refusals, strict=True) if not refusal]
            self._insert([message for write in accepted for message in write.messages])
            for write in accepted:
                if write.group_offset:
                    self._sql.execute("INSERT OR REPLACE INTO groups VALUES (?, ?)", write.group_offset)
        return refusals

    def fetch(self, topics: Sequence[str], offset: int, key: str | None) -> list[Record]:
        rows = self._query(
            "SELECT topic, 0, offset, time_s, key, CAST(value AS BLOB) FROM records"
            f" WHERE topic IN ({', '.join('?' * len(topics))}) AND offset >= ?"
            f" {'' if key is None else 'AND key = ?'} ORDER BY offset LIMIT {BATCH_RECORDS}",
            (*topics, offset) if key is None else (*topics, offset, key),
        )
        return [Record(*row) for row in rows]

    def end_offset(self) -> int:
        offset: int = self._query("SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence")[0][0]
        return offset

    def count_from(self, topics: Sequence[str], offset: int) -> int:
        places = ", ".join("?" * len(topics))
        statement = f"SELECT count(*) FROM records WHERE topic IN ({places}) AND offset >= ?"
        count: int = self._query(statement, (*topics, offset))[0][0]
        return count

    def group_offset(self, name: str) -> int:
        offset: int = self._query("SELECT coalesce(max(offset), 0) FROM groups WHERE name = ?", (name,))[0][0]
        return offset

    def take_lease(self, topic: str) -> int:
        generation: int = self._query(
            "INSERT INTO leases VALUES (?, 1) ON CONFLICT DO UPDATE SET generation = generation + 1"
            " RETURNING generation",
            (topic,),
        )[0][0]
        return generation

    def check_lease(self, topic: str, generation: int) -> None:
        if self._query("SELECT generation FROM leases WHERE topic = ?", (topic,)) != [(generation,)]:
            raise Fenced(f"another instance has taken over {topic}")

    def segment(self, topic: Topic, start: int, end: int, size_bytes: int) -> Segment | None:
        """The first records between these offsets, up to the one that reaches this size. It takes no lock.

        SQLite does the sums, since after each row that it returns this thread queues for the interpreter.
        """
        [(first, last, found_bytes)] = self._query(
            "SELECT min(offset), max(offset), sum(size) FROM ("
            " SELECT offset, size, sum(size) OVER (ORDER BY offset) - size AS size_before FROM ("
            f"  SELECT offset, {_EXPIRES} * ({_RECORD_BYTES}) AS size FROM records WHERE {_IN_RANGE}"
            f"  ORDER BY offset LIMIT {_SEGMENT_RECORDS})"
            ") WHERE size_before <= :size_bytes",
            {"topic": topic.name, "keeps": topic.keeps, "start": start, "end": end, "size_bytes": size_bytes},
        )
        return None if first is None else Segment(first, last + 1, found_bytes)

    def delete(self, topic: Topic, segment: Segment) -> None:
        where = {"topic": topic.name, "keeps": topic.keeps, "start": segment.start, "end": segment.end}
        with self._transaction():
            self._sql.execute(f"DELETE FROM records WHERE {_IN_RANGE} AND {_EXPIRES}", where)
            self._sql.execute(
                "INSERT INTO groups VALUES (?, ?)"
                " ON CONFLICT DO UPDATE SET offset = max(offset, excluded.offset)",
                (_trimming_group(topic.name), segment.end),
            )

    def trimmed_to(self, topic: str) -> int:
        """No record from this offset on has expired."""
        return self.group_offset(_trimming_group(topic))

    def values(self, topic: str, start: int, end: int, holding: bytes | None) -> list[tuple[int, bytes]]:
        """The first between these offsets, and if given only those that hold these bytes."""
        return self._query(
            "SELECT offset, CAST(value AS BLOB) FROM records WHERE topic = ? AND offset >= ? AND offset < ?"
            f" AND instr(CAST(value AS BLOB), ?) ORDER BY offset LIMIT {BATCH_RECORDS}",
            (topic, start, end, holding or b""),
        )

    def first_younger(self, topic: str, start: int, age_s: float) -> int:
        end = self.end_offset()
        statement = (
            "SELECT offset FROM records WHERE topic = ? AND offset >= ? AND time_s > ? ORDER BY offset"
        )
        rows = self._query(f"{statement} LIMIT 1", (topic, start, time.time() - age_s))
        return min(rows[0][0], end) if rows else end

    def rewrite(self, values_and_offsets: Sequence[tuple[bytes, int]]) -> None:
        with self._transaction():
            self._sql.executemany("UPDATE records SET value = ? WHERE offset = ?", values_and_offsets)

    def truncate_wal(self) -> bool:
        """Says whether it could."""
        return not self._query("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]

    def wipe_free_pages(self) -> bool:
        """Earlier releases left their content. It fills some with zeros, and says whether more are left.

        VACUUM would stop all writers for minutes, and needs as much disk again.
        """
        if self._query("PRAGMA application_id")[0][0]:
            return False
        with self._transaction():
            self._sql.execute("CREATE TABLE IF NOT EXISTS zeros (value BLOB)")
            if free := min(self._query("PRAGMA freelist_count")[0][0], _WIPED_PAGES_AT_ONCE):
                # Each page holds all but 4 bytes, and the rest goes in the row. So the last page is full too.
                page_bytes = self._query("PRAGMA page_size")[0][0]
                size = free * (page_bytes - 4) + page_bytes // 2
                self._sql.execute("INSERT INTO zeros VALUES (zeroblob(?))", (size,))
                return True
            # Or it would write all the zeros again, in one transaction.
            self._sql.execute("PRAGMA secure_delete = FAST")
            try:
                self._sql.execute("DROP TABLE zeros")
            finally:
                self._sql.execute("PRAGMA secure_delete = ON")
            self._sql.execute("PRAGMA application_id = 1")
        return False

    def _refusal(self, write: Write) -> Unavailable | None:
        try:
            if write.lease:
                self.check_lease(*write.lease)
            for topic in {message.topic for message in write.messages}:
                self.require(topic)
        except Unavailable as refusal:
            return refusal
        return None

    def _insert(self, messages: Sequence[Message]) -> None:
        """Many rows to a statement, since after each statement this thread queues for the interpreter."""
        now_s = time.time()
        last = {
            (message.topic, message.key): position
            for position, message in enumerate(messages)
            if message.key is not None and self._keeps[message.topic] == "latest"
        }
        self._for_rows(
            "DELETE FROM records WHERE offset IN (SELECT offset FROM (VALUES {}) AS new"
            " CROSS JOIN records ON topic = new.column1 AND key = new.column2)",
            list(last),
        )
        self._for_rows(
            "INSERT INTO records (topic, time_s, key, value) VALUES {}",
            [
                (message.topic, now_s, message.key, message.value)
                for position, message in enumerate(messages)
                if message.key is None or last.get((message.topic, message.key), position) == position
            ],
        )

    def _for_rows(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        for first in range(0, len(rows), _ROWS_PER_STATEMENT):
            some = rows[first : first + _ROWS_PER_STATEMENT]
            places = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
            self._sql.execute(statement.format(places), [value for row in some for value in row])

    def _query(self, statement: str, parameters: Sequence[object] | dict[str, object] = ()) -> list[Any]:
        try:
            return self._sql.execute(statement, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._failure(error) from error

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        with self._errors(), self._sql:
            self._sql.execute("BEGIN IMMEDIATE")
            yield

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _failure(self, error: sqlite3.Error) -> Unavailable:
        return Unavailable(f"cannot use {self.path}: {error}")


def _trimming_group(topic: str) -> str:
    """How far a topic is trimmed is stored as a group's offset, so the file needs no new format."""
    return f"trimmed {topic}"
