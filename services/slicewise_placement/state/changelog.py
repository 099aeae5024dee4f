"""The store as the records of `state.<pool>`, and back."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import orjson
from pydantic import TypeAdapter, ValidationError

from slicewise.errors import BadInput
from slicewise_placement.state.migration import from_format_3
from slicewise_placement.state.records import Meta
from slicewise_placement.state.store import Changes, Store

FORMAT_VERSION = 4
_TYPES = {"meta": Meta} | {kind: table.record_type for kind, table in Store(Meta("")).tables.items()}
_ADAPTERS: dict[str, TypeAdapter[Any]] = {kind: TypeAdapter(of) for kind, of in _TYPES.items()}
_ENVELOPES = {
    kind: b'{"type":"%s","version":%d,"record":%%b}' % (kind.encode(), FORMAT_VERSION) for kind in _TYPES
}


def entries(store: Store, changes: Changes) -> Iterator[tuple[str, bytes | None]]:
    """Keys and values for what changed. None deletes."""
    for kind, keys in changes.items():
        for key in keys:
            record = store.tables[kind].get(key)
            yield f"{kind}/{key}", None if record is None else _encode(kind, record)


def meta_entry(meta: Meta, confirmed_offset: int = 0) -> tuple[str, bytes]:
    """The offset is in the envelope, since it is about the bus. See `Lease.confirmed_offset`."""
    value = b'%b,"confirmed_offset":%d}' % (_encode("meta", meta)[:-1], confirmed_offset)
    return f"meta/{meta.settings.pool}", value


def stored_meta(pool: str, values: Mapping[str, bytes]) -> Meta | None:
    key = f"meta/{pool}"
    return load(pool, {key: values[key]}, "").meta if key in values else None


def load(pool: str, values: Mapping[str, bytes], new_epoch: str) -> Store:
    return Replica(values).load(pool, new_epoch)


class Replica:
    """A standby's copy of the changelog. It decodes while it waits, so that a takeover has little to do."""

    def __init__(self, values: Mapping[str, bytes] | None = None) -> None:
        self._unread: dict[str, bytes | None] = dict(values or {})
        self._unreadable: dict[str, bytes | None] = {}
        self._records: dict[str, dict[str, Any]] = {kind: {} for kind in _TYPES}
        self.confirmed_offset = 0
        self.unconfirmed: dict[str, int] = {}
        """Offsets by key, of the changes that clients may never have been shown."""

    def put(self, key: str, value: bytes | None, offset: int = 0) -> None:
        self._unread[key] = value
        self._unreadable.pop(key, None)
        self.unconfirmed[key] = offset

    def decode(self, most: int) -> bool:
        """Says whether more is left. A bad record may yet be replaced, so only `load` refuses it."""
        for key in list(islice(self._unread, most)):
            value = self._unread.pop(key)
            try:
                self._take(key, value)
            except BadInput:
                self._unreadable[key] = value
        return bool(self._unread)

    def load(self, pool: str, new_epoch: str) -> Store:
        """Once only, since the store takes the records over. `new_epoch` is for an empty changelog."""
        unread, self._unread = self._unread | self._unreadable, {}
        for key in list(unread):
            self._take(key, unread.pop(key))
        store = Store(self._records["meta"].get(pool) or Meta(new_epoch))
        for kind, table in store.tables.items():
            for key, record in self._records.pop(kind).items():
                table[key] = record
        store.take_changes()
        return store

    def _take(self, key: str, value: bytes | None) -> None:
        kind, _, name = key.partition("/")
        if value is None:
            self._records.get(kind, {}).pop(name, None)
            return
        record = _decode(key, kind, value)
        self._records[kind][name] = record
        if (
            kind == "meta"
            and (offset := orjson.loads(value).get("confirmed_offset", 0)) > self.confirmed_offset
        ):
            self.confirmed_offset = offset
            self.unconfirmed = {key: at for key, at in self.unconfirmed.items() if at >= offset}


def _encode(kind: str, record: object) -> bytes:
    return _ENVELOPES[kind] % _ADAPTERS[kind].serializer.to_json(record)


def _decode(key: str, kind: str, value: bytes) -> object:
    """Unlike a bad message, bad state must stop the service: going on would lose jobs."""
    try:
        stored = orjson.loads(value)
        version, record = stored["version"], stored["record"]
        if version > FORMAT_VERSION or kind not in _TYPES:
            raise BadInput(f"the pool's state ({key}) was written by a newer slicewise; upgrade this one")
        return _ADAPTERS[kind].validate_python(
            record if version == FORMAT_VERSION else from_format_3(kind, record)
        )
    except (orjson.JSONDecodeError, ValidationError, KeyError, TypeError, AttributeError):
        raise BadInput(
            f"the pool's state is damaged at the key {key}; delete that key from the topic"
        ) from None
