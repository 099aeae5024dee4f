"""aiokafka's clients, with the settings and time limits that slicewise relies on."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import KafkaError, ProducerFenced

from slicewise.bus.kafka import internals
from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.diagnosis import check_login, raise_if_unauthorised
from slicewise.bus.kafka.security import Security
from slicewise.bus.protocol import BATCH_RECORDS, Fenced
from slicewise.errors import Unavailable

TIMEOUT_S = 20
"""aiokafka retries for ever; past this the caller is told."""
MAX_RECORD_BYTES = 4 * 2**20
SESSION_TIMEOUT_S = 6
REQUEST_TIMEOUT_S = 10
"""Leaves time to turn from a broker that has gone silent to another."""
_CLOSE_TIMEOUT_S = 2

# aiokafka logs every retry. What matters reaches us as an exception.
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)


def connection(address: KafkaAddress) -> dict[str, Any]:
    return {
        "bootstrap_servers": address.servers,
        "request_timeout_ms": REQUEST_TIMEOUT_S * 1000,
        **Security.from_environment().client_settings(),
    }


@asynccontextmanager
async def guarded(
    address: KafkaAddress, timeout_s: float | None = TIMEOUT_S, verb: str = "use"
) -> AsyncIterator[None]:
    """Turn aiokafka's failures, and its silence, into ours. `verb` is what is done to the topics."""
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except ProducerFenced as error:
        raise Fenced("another instance has taken over") from error
    except (KafkaError, OSError) as error:
        raise_if_unauthorised(address, error, verb)
        cause, fix = str(error) or f"no answer in {timeout_s} s", "check the broker and --bus"
        if out_of_reach := await check_login(address):
            fix = f"it advertises {', '.join(out_of_reach)}, which cannot be reached from here"
        raise Unavailable(f"Kafka at {address.servers} failed ({cause}); {fix}") from error


async def fetch(address: KafkaAddress, client: AIOKafkaConsumer, timeout_s: float) -> dict[Any, list[Any]]:
    async with guarded(address, timeout_s=None, verb="read"):
        batches: dict[Any, list[Any]] = await client.getmany(
            timeout_ms=timeout_s * 1000, max_records=BATCH_RECORDS
        )
    return batches


@asynccontextmanager
async def admin_client(address: KafkaAddress, verb: str = "use") -> AsyncIterator[internals.Admin]:
    admin = internals.Admin(**connection(address))
    try:
        async with guarded(address, verb=verb):
            await admin.start()
            yield admin
    finally:
        await admin.close()


@asynccontextmanager
async def consumer(
    address: KafkaAddress, isolation_level: str = "read_committed", **settings: Any
) -> AsyncIterator[AIOKafkaConsumer]:
    client = AIOKafkaConsumer(
        **connection(address),
        isolation_level=isolation_level,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        # Other requests queue behind a waiting fetch on the same connection.
        fetch_max_wait_ms=100,
        retry_backoff_ms=50,
        session_timeout_ms=SESSION_TIMEOUT_S * 1000,
        heartbeat_interval_ms=1000,
        **settings,
    )
    try:
        async with guarded(address):
            await client.start()
        yield client
    finally:
        await _close_with_timeout(client.stop())


@asynccontextmanager
async def producer(
    address: KafkaAddress, transactional_id: str | None = None
) -> AsyncIterator[AIOKafkaProducer]:
    client = AIOKafkaProducer(
        **connection(address),
        enable_idempotence=True,
        transactional_id=transactional_id,
        # A dead writer's open transaction stalls its readers for this long.
        transaction_timeout_ms=10_000,
        retry_backoff_ms=10,
        max_request_size=MAX_RECORD_BYTES,
        # Within the limit of a topic that was made with the broker's defaults.
        max_batch_size=1_000_000,
    )
    try:
        async with guarded(address, verb="write"):
            await client.start()
        yield client
    finally:
        await _close_with_timeout(internals.stop_without_flushing(client))


async def _close_with_timeout(closing: Coroutine[Any, Any, None]) -> None:
    # In a task of its own, since closing lets the cancellation of aiokafka's inner tasks escape.
    stopping = asyncio.create_task(closing)
    stopping.add_done_callback(lambda task: task.cancelled() or task.exception())
    await asyncio.wait([stopping], timeout=_CLOSE_TIMEOUT_S)
    stopping.cancel()
