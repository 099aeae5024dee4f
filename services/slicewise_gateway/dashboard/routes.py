"""The page's data. Each route answers with what its caller may see, and no more."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response

from slicewise import operations, overview
from slicewise.events.status import Job
from slicewise_gateway.api.context import CallerDep, ContextDep, context_of
from slicewise_gateway.dashboard import views
from slicewise_gateway.dashboard.job_lists import JobLists, Search
from slicewise_gateway.dashboard.job_readers import Reading, Traces
from slicewise_gateway.dashboard.responses import answer
from slicewise_gateway.errors import Refusal

MAX_SEARCH_CHARS = 200
MAX_POSITION_SOUGHT = 5000
"""A job's page tells its position only if it is this near the front."""
_REASONS_SHOWN = 5


@dataclass(frozen=True)
class _Kept:
    """From one request to the next."""

    lists: JobLists
    traces: Traces


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    context = context_of(app)
    app.state.dashboard = kept = _Kept(JobLists(context.mirror.jobs), Traces(context.bus))
    closing = asyncio.create_task(kept.traces.close_unwatched())
    try:
        yield
    finally:
        closing.cancel()
        await asyncio.wait([closing])


async def _kept(request: Request) -> _Kept:
    kept: _Kept = request.app.state.dashboard
    return kept


_Text = Annotated[str, Query(max_length=MAX_SEARCH_CHARS)]


async def _search(q: _Text = "", state: _Text = "", tenant: _Text = "") -> Search:
    return Search(tuple(q.casefold().split()), state, tenant)


async def _job(caller: CallerDep, context: ContextDep, key: str = "") -> Job:
    if not (row := caller.jobs(context.mirror).rows.get(key)):
        raise Refusal(404, "there is no such job, or it has expired, or it is another tenant's")
    return row.job()


KeptDep = Annotated[_Kept, Depends(_kept)]
SearchDep = Annotated[Search, Depends(_search)]
JobDep = Annotated[Job, Depends(_job)]

router = APIRouter(prefix="/v1/dashboard", lifespan=_lifespan)


@router.get("/summary")
async def summary(request: Request, caller: CallerDep, context: ContextDep, kept: KeptDep) -> Response:
    shelf = caller.jobs(context.mirror)
    unfinished, nodes = await kept.lists.unfinished(shelf), context.mirror.nodes.rows.values()
    shown = asdict(overview.totals(nodes, caller.sees_job)) | {
        "caller": caller.tenant,
        "operator": caller.operator,
        "pools": len({node.pool for node in nodes}),
        "jobs": len(shelf.rows),
        "queued": len(unfinished.queue),
        "running": len(unfinished.running),
        "warnings": overview.warnings(nodes, time.time()),
    }
    return await answer(request, shown)


@router.get("/nodes")
async def nodes(request: Request, caller: CallerDep, context: ContextDep, since: _Text = "") -> Response:
    """Those that changed since an earlier answer's cursor, with null for one that is gone; or else all."""
    journal, era = context.mirror.nodes, f"{context.mirror.epoch}-{caller.operator:d}"
    its_era, _, serial = since.partition(".")
    whole = its_era != era or not serial.isdecimal() or int(serial) < journal.forgotten_serial
    changed = {
        key: views.node_view(key, caller.shown_node(node)) if (node := journal.rows.get(key)) else None
        for key in (journal.rows if whole else journal.since(int(serial))[0])
    }
    return await answer(request, {"cursor": f"{era}.{journal.serial}", "whole": whole, "nodes": changed})


@router.get("/jobs")
async def jobs(
    request: Request, caller: CallerDep, context: ContextDep, kept: KeptDep, search: SearchDep, page: int = 1
) -> Response:
    shelf = caller.jobs(context.mirror)
    order = shelf.order if search == Search() else (await kept.lists.matches(shelf, search)).order

    def newest_first(start: int, stop: int) -> Iterator[views.Row]:
        for *_, key in order.islice(len(order) - stop, len(order) - start, reverse=True):
            yield views.job_row(shelf.rows[key].job())

    return await answer(request, views.page_of(len(order), page, newest_first))


@router.get("/queue")
async def queue(
    request: Request, caller: CallerDep, context: ContextDep, kept: KeptDep, search: SearchDep, page: int = 1
) -> Response:
    """A tenant's positions count its own jobs only."""
    shelf, found = caller.jobs(context.mirror), None
    if search != Search():
        found = (await kept.lists.matches(shelf, Search(search.words, "queued", search.tenant))).by_key
    waiting = (await kept.lists.unfinished(shelf)).queue

    def in_order(start: int, stop: int) -> Iterator[views.Row]:
        turns = waiting.in_order(context.mirror.tenants.rows)
        for position, key in islice(
            (turn for turn in turns if found is None or turn[1] in found), start, stop
        ):
            yield views.job_row(shelf.rows[key].job()) | {"position": position}

    reasons = waiting.reasons.most_common(_REASONS_SHOWN) if found is None else []
    shown = views.page_of(len(waiting if found is None else found), page, in_order)
    return await answer(request, shown | {"reasons": reasons})


@router.get("/tenants")
async def tenants(request: Request, caller: CallerDep, context: ContextDep) -> Response:
    own = (tenant for tenant in context.mirror.tenants.rows.values() if caller.sees(tenant.name))
    return await answer(request, [operations.up_to_now(one).model_dump(exclude={"updated_s"}) for one in own])


@router.get("/job")
async def job(
    request: Request, caller: CallerDep, context: ContextDep, kept: KeptDep, found: JobDep
) -> Response:
    position = None
    if found.rank:
        waiting, wanted = (await kept.lists.unfinished(caller.jobs(context.mirror))).queue, found.key
        turns = islice(waiting.in_order(context.mirror.tenants.rows), MAX_POSITION_SOUGHT)
        position = next((position for position, key in turns if key == wanted), None)
    return await answer(request, views.job_view(found) | {"position": position})


@router.get("/curve")
async def curve(request: Request, caller: CallerDep, kept: KeptDep, found: JobDep) -> Response:
    if not found.history:
        return await answer(request, {"attempts": {}})
    trace = await kept.traces.of(found, caller.tenant)
    return await answer(request, {"attempts": trace.curves.shown(found)} | _progress(trace.samples))


@router.get("/log")
async def log(request: Request, caller: CallerDep, kept: KeptDep, found: JobDep) -> Response:
    if not found.history:
        return await answer(request, {"parts": []})
    trace = await kept.traces.of(found, caller.tenant)
    shown: views.Row = {"parts": trace.tail.shown(found), "cut": trace.tail.is_cut}
    return await answer(request, shown | _progress(trace.output))


def _progress(reading: Reading) -> views.Row:
    return {"reading": not reading.caught_up.is_set(), "skipped": reading.skipped, "problem": reading.problem}
