"""The predictor on Kafka. Faust shares out the partitions and keeps the windows in a table."""

import asyncio
import tempfile
from collections import defaultdict
from typing import Any

import faust

from slicewise.bus import topics
from slicewise.bus.kafka_address import KafkaAddress
from slicewise.bus.kafka_clients import SESSION_TIMEOUT_S
from slicewise.bus.protocol import BATCH_RECORDS, Bus, Record
from slicewise.bus.runner import log
from slicewise.errors import Unavailable
from slicewise_predictor.core import PredictorCore
from slicewise_predictor.faust_batches import consume_in_batches
from slicewise_predictor.feed import Feeder

_STOP_TIMEOUT_S = 5


async def run(bus: Bus) -> None:
    # Faust makes a folder even when its tables are in memory, by default wherever it was started.
    with tempfile.TemporaryDirectory(prefix="slicewise-faust-") as folder:
        await _run(_build(bus, folder))


async def _run(app: faust.App) -> None:
    try:
        await app.start()
        log.info("ready", service="predictor")
        await app.wait_until_stopped()
    except Exception as error:
        raise Unavailable(f"Faust failed: {error!r}") from error
    finally:
        await asyncio.wait([asyncio.create_task(app.stop())], timeout=_STOP_TIMEOUT_S)
    raise Unavailable("Faust stopped")


def _build(bus: Bus, folder: str) -> faust.App:
    address = KafkaAddress.parse(bus.address)
    app = faust.App(
        f"{address.prefix}predictor",
        broker=[f"kafka://{server}" for server in address.servers.split(",")],
        store="memory://",
        datadir=folder,
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        broker_session_timeout=SESSION_TIMEOUT_S,
        broker_heartbeat_interval=1,
        # In batches, so this bounds the samples in memory.
        broker_max_poll_records=BATCH_RECORDS,
        stream_buffer_maxsize=32,
        consumer_auto_offset_reset="earliest",
        loop=asyncio.get_running_loop(),
    )
    telemetry = app.topic(
        address.prefix + topics.TELEMETRY.name, key_serializer="raw", value_serializer="raw"
    )
    consume_in_batches(app, telemetry.get_topic_name())
    feeder = Feeder(bus)
    windows = app.Table("windows", partitions=topics.FORECAST_WINDOWS.partitions)
    # A table is written in the partition of the event in hand, so each partition expires its own jobs.
    cores: defaultdict[int, PredictorCore] = defaultdict(lambda: PredictorCore(windows))

    @app.on_rebalance_complete.connect
    async def refit(*_: Any, **__: Any) -> None:
        """Another instance may have seen newer samples meanwhile. The table has them."""
        cores.clear()

    @app.agent(telemetry)
    async def forecast(stream: Any) -> None:
        async for event in stream.events():
            partition, name = event.message.partition, topics.TELEMETRY.name
            records = (
                Record(name, partition, found.offset, found.timestamp / 1000, None, found.value)
                for found in event.message.value.records
            )
            await feeder.feed(cores[partition], records)

    return app
