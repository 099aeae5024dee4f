"""Pages of jobs."""

import asyncio
import base64
from collections.abc import Callable
from itertools import islice

import orjson

from slicewise.errors import BadInput
from slicewise_gateway.mirror.job_table import JobRow, JobTable, Order

MAX_PAGE_JOBS = 10_000
MAX_PAGE_BYTES = 8 * 2**20
_ROWS_AT_ONCE = 2000
"""After these, other requests get their turn."""


async def page(
    table: JobTable, is_wanted: Callable[[JobRow], bool], limit: int, cursor: str | None, newest_first: bool
) -> tuple[list[bytes], str | None]:
    """Also gives the next page's cursor, if there may be one. Changes between pages shift nothing."""
    values: list[bytes] = []
    size_bytes, last = 0, order_at(cursor) if cursor else None
    while orders := _following(table, last, newest_first):
        for order in orders:
            if is_wanted(row := table.rows[order[2]]):
                if last and (len(values) == limit or size_bytes >= MAX_PAGE_BYTES):
                    return values, cursor_at(last)
                values.append(row.value)
                size_bytes += len(row.value)
            last = order
        await asyncio.sleep(0)
    return values, None


def _following(table: JobTable, last: Order | None, newest_first: bool) -> list[Order]:
    least, most = (None, last) if newest_first else (last, None)
    return list(islice(table.order.irange(least, most, (False, False), newest_first), _ROWS_AT_ONCE))


def cursor_at(order: Order) -> str:
    return base64.urlsafe_b64encode(orjson.dumps(order)).decode().rstrip("=")


def order_at(cursor: str) -> Order:
    try:
        order = orjson.loads(base64.urlsafe_b64decode(cursor + "=="))
    except ValueError:
        order = None
    match order:
        case [float(submitted_s), int(length), str(key)]:
            return submitted_s, length, key
    raise BadInput("the cursor is not one that a page gave; send its `next` as it is, or start without one")
