"""State of format 3, with jobs in every phase, opens and goes on."""

import asyncio
import json

import pytest

from slicewise.bus import open_bus, topics
from slicewise.bus.protocol import Message, latest, publish
from slicewise.events.inbox import AttemptEnded, Tick
from slicewise_placement import plugins
from slicewise_placement.settings import PoolSettings
from slicewise_placement.shell.service import Placement
from slicewise_placement.state import changelog
from tests.formats.stored import FIXTURES, lost

STORED = json.loads((FIXTURES / "6275bc0/state-3.busy.json").read_text())
SHOWN = json.loads((FIXTURES / "6275bc0/shown-jobs.busy.json").read_text())
VALUES = {key: json.dumps(value).encode() for key, value in STORED.items()}


def ends(core):
    """Of the attempts that were told to stop."""
    return [
        AttemptEnded(
            pool="default",
            node=job.current.attempt.place.node,
            attempt=job.ref(job.current.attempt),
            outcome=job.phase.outcome,
            reason="it stopped",
            ended_s=1,
        )
        for job in core.store.jobs.values()
        if job.phase.name == "stopping"
    ]


def test_every_job_is_in_its_phase_and_looks_as_it_did_also_once_stored_again():
    core = plugins.restore(PoolSettings(), VALUES, "unused")
    everything = {kind: list(table) for kind, table in core.store.tables.items()}
    again = dict([*changelog.entries(core.store, everything), changelog.meta_entry(core.store.meta)])
    for each in (core, plugins.restore(PoolSettings(), again, "unused")):
        assert {job.id: job.phase.name for job in each.store.jobs.values()} == {
            "victim": "stopping",
            "cancelled": "stopping",
            "urgent": "claimed",
            "moving": "stopping",
            "outgrowing": "running",
            "retrying": "blocked",
            "capped": "queued",
            "later": "blocked",
        }
        views = [each.views.job(job) for job in each.store.jobs.values()]
        assert lost(SHOWN, [view.model_dump(mode="json") for view in views]) == []
        assert [view.id for view in views if view.is_being_cancelled] == ["cancelled"]
        assert {job.id for job in each.waiting} == {"outgrowing", "capped"}


@pytest.mark.timeout(60)
async def test_a_placement_on_either_bus_carries_on_from_it(address):
    async with open_bus(address, create=True) as bus:
        await bus.create(topics.of_pool("default"))
        await bus.send([Message("state.default", key, value) for key, value in VALUES.items()])
        await publish(bus, [*ends(plugins.restore(PoolSettings(), VALUES, "")), Tick(pool="default")])
        placement, shown = asyncio.create_task(Placement(PoolSettings(node_timeout_s=None)).run(bus)), {}
        expected = {
            "cancelled": "cancelled",
            "urgent": "starting",
            "victim": "starting",
            "moving": "starting",
        }
        expected |= {"retrying": "starting", "outgrowing": "running", "capped": "queued", "later": "queued"}
        async with bus.reader("jobs") as jobs:
            while {job["id"]: job["state"] for job in map(json.loads, shown.values())} != expected:
                assert not placement.done(), placement.exception()
                await asyncio.sleep(0.05)
                await latest(jobs, shown)
        placement.cancel()
        await asyncio.wait([placement])
