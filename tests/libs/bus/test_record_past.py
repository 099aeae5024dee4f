from dataclasses import replace

from slicewise.bus import open_bus, topics
from slicewise.bus.protocol import Message, publish
from slicewise.events.inbox import Tick
from slicewise_placement import plugins
from slicewise_placement.settings import PoolSettings
from slicewise_placement.state import changelog
from tests.e2e.cluster import Cluster


async def test_a_recording_of_the_past_names_the_topic_whose_start_is_gone(tmp_path):
    inbox, meta = topics.inbox("default"), plugins.restore(PoolSettings(), {}, "epoch").store.meta
    with Cluster(str(tmp_path / "bus"), tmp_path) as cluster:
        async with open_bus(cluster.address, create=True) as bus:
            await bus.create(topics.of_pool("default"))
            await bus.send([Message("state.default", *changelog.meta_entry(meta))])
            await publish(bus, [Tick(pool="default")] * 3)
            whole = cluster.cli("record", "--past", str(tmp_path / "whole.jsonl"))
            await bus.trim(replace(inbox, embedded_bytes=200), 0, 2**60)
            trimmed = cluster.cli("record", "--past", str(tmp_path / "trimmed.jsonl"))
    assert (whole.returncode, trimmed.returncode) == (0, 0)
    assert inbox.name not in whole.stderr
    assert f"start of {inbox.name} is gone" in trimmed.stderr and "commands" not in trimmed.stderr
