"""The page's data. Each route answers with what its caller may see, and no more.

Its shape follows the page, release by release, so it is no part of the public API.
"""

import time
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from slicewise import overview
from slicewise.client import operations
from slicewise.events.status import Job
from slicewise_gateway.api.context import CallerDep, ContextDep
from slicewise_gateway.dashboard import views
from slicewise_gateway.dashboard.job_lists import JobLists, Search
from slicewise_gateway.dashboard.job_readers import JobReader, TopicReader
from slicewise_gateway.dashboard.views import Row
from slicewise_gateway.errors import HttpError
from slicewise_gateway.mirror.job_table import JobTable

MAX_SEARCH_CHARS = 200
MAX_POSITION_SOUGHT = 5000
"""A job's page tells its position only if it is this near the front."""
_REASONS_SHOWN = 5
_Text = Annotated[str, Query(max_length=MAX_SEARCH_CHARS)]


async def _search(q: _Text = "", state: _Text = "", tenant: _Text = "") -> Search:
    return Search(tuple(q.casefold().split()), state, tenant)


async def _visible_jobs(caller: CallerDep, context: ContextDep) -> JobTable:
    return caller.jobs(context.mirror)


async def _lists(request: Request) -> JobLists:
    lists: JobLists = request.app.state.job_lists
    return lists


SearchDep = Annotated[Search, Depends(_search)]
JobsDep = Annotated[JobTable, Depends(_visible_jobs)]
ListsDep = Annotated[JobLists, Depends(_lists)]


async def _job(table: JobsDep, key: str = "") -> Job:
    if not (row := table.rows.get(key)):
        raise HttpError(404, "there is no such job, or it has expired, or it is another tenant's")
    return row.job()


JobDep = Annotated[Job, Depends(_job)]


async def _reader(request: Request, caller: CallerDep, found: JobDep) -> JobReader | None:
    return await request.app.state.job_readers.of(found, caller.tenant) if found.history else None


ReaderDep = Annotated[JobReader | None, Depends(_reader)]
router = APIRouter(redirect_slashes=False)


@router.get("/summary")
async def summary(caller: CallerDep, context: ContextDep, table: JobsDep, lists: ListsDep) -> Row:
    unfinished, nodes = await lists.unfinished(table).updated(), context.mirror.nodes.rows.values()
    return asdict(overview.totals(nodes, caller.sees_job)) | {
        "caller": caller.tenant,
        "operator": caller.operator,
        "pools": len({node.pool for node in nodes}),
        "jobs": len(table.rows),
        "queued": len(unfinished.queue),
        "running": len(unfinished.running),
        "warnings": overview.warnings(nodes, time.time()),
    }


@router.get("/nodes")
async def nodes(caller: CallerDep, context: ContextDep, since: _Text = "") -> Row:
    """Those that changed since an earlier answer's cursor, with null for one that is gone; or else all."""
    table, epoch = context.mirror.nodes, f"{context.mirror.epoch}-{caller.operator:d}"
    its_epoch, _, revision = since.partition(".")
    whole = its_epoch != epoch or not revision.isdecimal() or int(revision) < table.compacted_revision
    changed = {
        key: views.node_view(key, caller.redacted_node(node)) if (node := table.rows.get(key)) else None
        for key in (table.rows if whole else table.since(int(revision))[0])
    }
    return {"cursor": f"{epoch}.{table.revision}", "whole": whole, "nodes": changed}


@router.get("/jobs")
async def jobs(table: JobsDep, lists: ListsDep, search: SearchDep, page: int = 1) -> Row:
    order = table.order if search == Search() else (await lists.matches(table, search).updated()).order

    def newest_first(start: int, stop: int) -> Iterator[Row]:
        for *_, key in order.islice(len(order) - stop, len(order) - start, reverse=True):
            yield views.job_row(table.rows[key].job())

    return views.page_of(len(order), page, newest_first)


@router.get("/queue")
async def queue(
    context: ContextDep, table: JobsDep, lists: ListsDep, search: SearchDep, page: int = 1
) -> Row:
    """A tenant's positions count its own jobs only."""
    found = None
    if search != Search():
        found = (await lists.matches(table, Search(search.words, "queued", search.tenant)).updated()).by_key
    waiting = (await lists.unfinished(table).updated()).queue

    def in_order(start: int, stop: int) -> Iterator[Row]:
        turns = waiting.in_order(context.mirror.tenants.rows)
        for position, key in islice(
            (turn for turn in turns if found is None or turn[1] in found), start, stop
        ):
            yield views.job_row(table.rows[key].job()) | {"position": position}

    reasons = waiting.reasons.most_common(_REASONS_SHOWN) if found is None else []
    shown = views.page_of(len(waiting if found is None else found), page, in_order)
    return shown | {"reasons": reasons}


@router.get("/tenants")
async def tenants(caller: CallerDep, context: ContextDep) -> list[Row]:
    own = (tenant for tenant in context.mirror.tenants.rows.values() if caller.sees(tenant.name))
    return [operations.up_to_now(one).model_dump(exclude={"updated_s"}) for one in own]


@router.get("/job")
async def job(context: ContextDep, table: JobsDep, lists: ListsDep, found: JobDep) -> Row:
    position = None
    if found.rank:
        waiting, wanted = (await lists.unfinished(table).updated()).queue, found.key
        turns = islice(waiting.in_order(context.mirror.tenants.rows), MAX_POSITION_SOUGHT)
        position = next((position for position, key in turns if key == wanted), None)
    return views.job_view(found) | {"position": position}


@router.get("/curve")
async def curve(found: JobDep, reader: ReaderDep) -> Row:
    return (
        {"attempts": reader.curves.shown(found), **_progress(reader.samples)} if reader else {"attempts": {}}
    )


@router.get("/log")
async def log(found: JobDep, reader: ReaderDep) -> Row:
    if not reader:
        return {"parts": []}
    return {"parts": reader.tail.shown(found), "cut": reader.tail.is_cut, **_progress(reader.output)}


def _progress(reader: TopicReader) -> Row:
    return {"reading": not reader.caught_up.is_set(), "skipped": reader.skipped, "problem": reader.problem}
