"""The predictor on Kafka. Faust shares out the partitions and keeps the windows in a table."""

import asyncio
import tempfile
from collections import defaultdict
from contextlib import suppress
from typing import Any

import faust
from faust.types.auth import CredentialsT

from slicewise.bus import topics
from slicewise.bus.kafka.acls import require_rights
from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.clients import REQUEST_TIMEOUT_S, SESSION_TIMEOUT_S
from slicewise.bus.kafka.diagnosis import check_still_valid
from slicewise.bus.kafka.security import Denied, Security
from slicewise.bus.protocol import BATCH_RECORDS, Bus, Record
from slicewise.errors import Unavailable
from slicewise.service.runner import announce, first_of, log
from slicewise_predictor.core import PredictorCore
from slicewise_predictor.shell.faust_internals import consume_in_batches
from slicewise_predictor.shell.feed import Feeder

_NAME = "predictor"
_STOP_TIMEOUT_S = 5
_CHECK_LOGIN_EVERY_S = 30


async def run(bus: Bus) -> None:
    address, security = KafkaAddress.parse(bus.address), Security.from_environment()
    # Faust would log a denial at most, and go on without its table.
    await require_rights(address, _NAME)
    # Faust makes a folder even when its tables are in memory, by default wherever it was started.
    with tempfile.TemporaryDirectory(prefix="slicewise-faust-") as folder:
        await first_of(_run(_build(bus, security, folder)), _watch_access(address, security))


async def _run(app: faust.App) -> None:
    try:
        await app.start()
        announce("ready")
        await app.wait_until_stopped()
    except Exception as error:
        raise Unavailable(f"Faust failed: {error!r}") from error
    finally:
        await asyncio.wait([asyncio.create_task(app.stop())], timeout=_STOP_TIMEOUT_S)
    raise Unavailable("Faust stopped")


async def _watch_access(address: KafkaAddress, security: Security) -> None:
    while True:
        await asyncio.sleep(_CHECK_LOGIN_EVERY_S)
        await check_still_valid(address, security)
        with suppress(Unavailable):
            await require_rights(address, _NAME)


def _credentials(security: Security) -> CredentialsT | None:
    if login := security.login:
        return faust.SASLCredentials(
            username=login.username,
            password=login.password,
            mechanism=login.mechanism,
            ssl_context=security.tls,
        )
    return faust.SSLCredentials(security.tls) if security.tls else None


def _build(bus: Bus, security: Security, folder: str) -> faust.App:
    address = KafkaAddress.parse(bus.address)
    app = faust.App(
        address.prefix + _NAME,
        broker=[f"kafka://{server}" for server in address.servers.split(",")],
        broker_credentials=_credentials(security),
        store="memory://",
        datadir=folder,
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        broker_session_timeout=SESSION_TIMEOUT_S,
        broker_request_timeout=REQUEST_TIMEOUT_S,
        broker_rebalance_timeout=SESSION_TIMEOUT_S,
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
            try:
                await feeder.feed(cores[partition], records)
            except (Unavailable, Denied) as error:
                # The core repeats a forecast for as long as it holds.
                log.warning("could not send forecasts", cause=str(error))

    return app
