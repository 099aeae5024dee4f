import asyncio

import orjson
import pytest

from slicewise.bus import open_bus, topics
from slicewise.bus.protocol import Message, publish
from slicewise.events.accounts import Account
from slicewise.events.requests import MAX_NESTING
from slicewise_admission import shell
from slicewise_admission.core import AdmissionCore, Incoming


def first_event(value):
    return AdmissionCore(["default"]).handle(Incoming(value, "requests:0:1", 0))[0]


@pytest.mark.parametrize(("levels", "refused"), [(MAX_NESTING - 1, False), (MAX_NESTING, True), (900, True)])
def test_nesting_is_refused_past_its_limit(levels, refused):
    value = b'{"command": ["x"], "labels": %b%b}' % (b"[" * levels, b"]" * levels)
    assert ("nested deeper" in first_event(value).cause) == refused


def test_brackets_in_text_are_no_nesting():
    assert first_event(orjson.dumps({"command": ["[" * 500]})).type == "admitted"


async def test_a_tenants_own_topic_is_held_to_the_priority_of_its_account(tmp_path):
    asked = [("requests.a", 2), ("requests.a", 3), ("requests.b", 9), ("requests", 9)]
    async with open_bus(tmp_path / "bus", create=True) as bus:
        await bus.create([*topics.of_pool("default"), *map(topics.requests, ("requests.a", "requests.b"))])
        await publish(bus, [Account(name="a", max_priority=2)])
        requests = [{"id": f"j{n}", "command": ["x"], "priority": p} for n, (_, p) in enumerate(asked)]
        await bus.send([Message(t, None, orjson.dumps(r)) for (t, _), r in zip(asked, requests, strict=True)])
        admission, events = asyncio.create_task(shell.run(bus)), []
        async with bus.reader("inbox.default") as inbox:
            while len(events) < len(asked):
                events += [orjson.loads(record.value) for record in await inbox.read(1)]
        admission.cancel()
        await asyncio.wait([admission])
    assert [event["type"] for event in events] == ["admitted", "refused", "admitted", "admitted"]
    assert "up to 2" in events[1]["reason"]


@pytest.mark.parametrize("kind", ["submit", "cancel", "hold", "release", "reprioritise", "explain"])
def test_a_removed_tenants_topic_is_shut(kind):
    rest = {"submit": {"command": ["x"]}, "reprioritise": {"priority": 0}}.get(kind, {})
    value = orjson.dumps({"type": kind, "id": "x", **rest})
    for removed in (False, True):
        incoming = Incoming(value, "requests.a:0:1", 0, "a", Account(name="a", removed=removed))
        assert (AdmissionCore(["default"]).handle(incoming)[0].type == "rejected") == removed
