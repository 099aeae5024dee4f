"""A pool's state as the records of `state.<pool>`, and back. Restoring decides nothing again."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, cast

import orjson
from pydantic import TypeAdapter, ValidationError

from slicewise.errors import BadInput
from slicewise_placement import gates, tenants
from slicewise_placement.fleet import Hold
from slicewise_placement.pool import Changes, Contact, Pool
from slicewise_placement.records import (
    Experience,
    GpuRecord,
    JobRecord,
    Marker,
    Meta,
    NodeRecord,
    Speed,
    TenantRecord,
    Watermark,
    WorkloadRecord,
)
from slicewise_placement.settings import PoolSettings

FORMAT_VERSION = 3
"""Earlier ones lack fields that have defaults. Version 1 also lacks tenants, which `restore` opens."""
_ADAPTERS: dict[str, TypeAdapter[Any]] = {
    "meta": TypeAdapter(Meta),
    "node": TypeAdapter(NodeRecord),
    "gpu": TypeAdapter(GpuRecord),
    "job": TypeAdapter(JobRecord),
    "marker": TypeAdapter(Marker),
    "workload": TypeAdapter(WorkloadRecord),
    "experience": TypeAdapter(Experience),
    "tenant": TypeAdapter(TenantRecord),
    "watermark": TypeAdapter(Watermark),
    "speed": TypeAdapter(dict[str, Speed]),
}
_ENVELOPES = {
    kind: b'{"type":"%s","version":%d,"record":%%b}' % (kind.encode(), FORMAT_VERSION) for kind in _ADAPTERS
}


def entries(pool: Pool, changes: Changes) -> Iterator[tuple[str, bytes | None]]:
    """Keys and values for what changed. None deletes."""
    for name in changes.nodes:
        yield _entry("node", name, pool.nodes.get(name))
    for node, uuid in changes.gpus:
        yield _entry("gpu", f"{node}/{uuid}", pool.gpus[node].get(uuid))
    for key in changes.jobs:
        yield _entry("job", key, pool.jobs.get(key))
    for key in changes.markers:
        yield _entry("marker", key, pool.markers.get(key))
    for key in changes.workloads:
        yield _entry("workload", key, pool.workloads.get(key))
    for key in changes.tenants:
        yield _entry("tenant", key, pool.tenants[key])
    for key in changes.speeds:
        yield _entry("speed", key, pool.speeds.known.get(key))
    for key in changes.watermarks:
        yield _entry("watermark", key, pool.watermarks[key])
    if changes.experience:
        yield _entry("experience", "pool", pool.experience)


def touch(pool: Pool, key: str) -> None:
    """Has the record of this key written again, and with it what clients are shown."""
    kind, _, name = key.partition("/")
    changes = pool.changes
    shown = {"job": changes.jobs, "workload": changes.workloads, "tenant": changes.tenants}
    if kind == "node":
        pool.touch_node(name)
    elif kind in shown and (kind != "tenant" or name in pool.tenants):
        shown[kind][name] = None


def meta_entry(pool: Pool) -> tuple[str, bytes | None]:
    return _entry("meta", pool.settings.pool, pool.meta)


def with_confirmed_offset(meta: bytes | None, offset: int) -> bytes:
    """In the envelope, since it is about the bus and not the pool. See `Lease.confirmed_offset`."""
    assert meta
    return b'%b,"confirmed_offset":%d}' % (meta[:-1], offset)


def stored_meta(pool: str, values: Mapping[str, bytes]) -> Meta | None:
    key = f"meta/{pool}"
    if key not in values:
        return None
    meta = cast(Meta, _decode(key, "meta", values[key]))
    if orjson.loads(values[key])["version"] == 1 and meta.settings.policy == "default":
        # That is what the name meant, so the pool's recordings replay as they ran.
        meta.settings = replace(meta.settings, policy="mfi")
    return meta


class Replica:
    """A standby's copy of the changelog. It decodes while it waits, so that a takeover has little to do."""

    def __init__(self, values: Mapping[str, bytes] | None = None) -> None:
        self._unread: dict[str, bytes | None] = dict(values or {})
        self._unreadable: dict[str, bytes | None] = {}
        self._stored: dict[str, dict[str, Any]] = {kind: {} for kind in _ADAPTERS}
        self.confirmed_offset = 0
        self.unconfirmed: dict[str, int] = {}
        """Offsets by key, of the changes that clients may never have been shown."""

    def put(self, key: str, value: bytes | None, offset: int = 0) -> None:
        self._unread[key] = value
        self.unconfirmed[key] = offset
        self._unreadable.pop(key, None)

    def decode(self, most: int) -> bool:
        """Says whether more is left. A bad record may yet be replaced, so only `restore` refuses it."""
        for key in list(islice(self._unread, most)):
            value = self._unread.pop(key)
            try:
                self._take(key, value)
            except BadInput:
                self._unreadable[key] = value
        return bool(self._unread)

    def restore(self, settings: PoolSettings, new_epoch: str) -> Pool:
        """Once only, since the pool takes the records over."""
        unread, self._unread = self._unread | self._unreadable, {}
        for key in list(unread):
            self._take(key, unread.pop(key))
        stored, self._stored = self._stored, {}
        return _rebuild(settings, stored, new_epoch)

    def _take(self, key: str, value: bytes | None) -> None:
        kind, _, name = key.partition("/")
        if value is None:
            self._stored.get(kind, {}).pop(name, None)
        else:
            self._stored[kind][name] = _decode(key, kind, value)
            if kind == "meta":
                self._confirm(orjson.loads(value).get("confirmed_offset", 0))

    def _confirm(self, offset: int) -> None:
        if offset > self.confirmed_offset:
            self.confirmed_offset = offset
            self.unconfirmed = {key: at for key, at in self.unconfirmed.items() if at >= offset}


def restore(settings: PoolSettings, values: Mapping[str, bytes], new_epoch: str) -> Pool:
    """`new_epoch` is used only if the changelog is empty."""
    return Replica(values).restore(settings, new_epoch)


def _rebuild(settings: PoolSettings, stored: dict[str, dict[str, Any]], new_epoch: str) -> Pool:
    meta = stored["meta"].get(settings.pool) or Meta(new_epoch)
    other_settings = meta.settings != settings
    pool = Pool(settings, meta)
    pool.tenants = stored["tenant"]
    tenants.index_terms(pool)
    for node in stored["node"].values():
        _restore_node(pool, node)
    for gpu in stored["gpu"].values():
        pool.put_gpu(gpu)
    for gpu, speeds in stored["speed"].items():
        pool.speeds.put(gpu, speeds)
    pool.changes = Changes()
    for job in sorted(stored["job"].values(), key=lambda job: job.serial):
        _restore_job(pool, job)
    pool.markers, pool.workloads, pool.watermarks = stored["marker"], stored["workload"], stored["watermark"]
    pool.index_deadlines()
    pool.experience = stored["experience"].get("pool") or pool.experience
    # The state was stored after a pass over the queue, so only other settings call for another.
    pool.may_place = other_settings
    return pool


def _entry(kind: str, name: str, record: object | None) -> tuple[str, bytes | None]:
    if record is None:
        return f"{kind}/{name}", None
    return f"{kind}/{name}", _ENVELOPES[kind] % _ADAPTERS[kind].serializer.to_json(record)


def _decode(key: str, kind: str, value: bytes) -> object:
    """Unlike a bad message, bad state must stop the service: going on would lose jobs."""
    try:
        stored = orjson.loads(value)
        if stored["version"] > FORMAT_VERSION or kind not in _ADAPTERS:
            raise BadInput(f"the pool's state ({key}) was written by a newer slicewise; upgrade this one")
        return _ADAPTERS[kind].validate_python(stored["record"])
    except (orjson.JSONDecodeError, ValidationError, KeyError, TypeError):
        raise BadInput(
            f"the pool's state is damaged at the key {key}; delete that key from the topic"
        ) from None


def _restore_node(pool: Pool, node: NodeRecord) -> None:
    pool.nodes[node.name] = node
    pool.contacts[node.name] = Contact(pool.now_s)
    pool.fleet.put_host(node.name, node.host)
    for key, stray in node.strays.items():
        pool.fleet.hold(f"{key}@{node.name}", Hold((stray.place,)))


def _restore_job(pool: Pool, job: JobRecord) -> None:
    pool.add(job)
    gates.register(pool, job)
    if job.tenant not in pool.tenants and not job.finished:
        tenants.account(pool, job.tenant)
    if attempt := job.live:
        places = tuple(job.live_members.values())
        for place in places:
            pool.on_node[place.node][attempt.key] = job
        pool.fleet.hold(attempt.key, pool.hold_of(job, places, attempt.overflow))
        if not job.gpu_share:
            tenants.charge(pool, job, pool.fleet.gpu_share(places))
            pool.touch(job)
    if job.secured:
        pool.fleet.hold(job.key, pool.hold_of(job, job.claim, job.overflow))
    pool.index(job)
