"""Nodes, workloads and tenants' terms."""

from typing import cast

from fastapi import APIRouter, Response

from slicewise.events.codec import validate
from slicewise.events.status import Node, Tenant
from slicewise.operations import TermChanges
from slicewise_gateway.api import models as shapes
from slicewise_gateway.api.backend import BackendDep
from slicewise_gateway.api.bodies import Fields, many, one
from slicewise_gateway.api.context import for_operators
from slicewise_gateway.api.models import NewTerms, NodeDrain, NodePart, Slowdowns, taking

router = APIRouter(tags=["cluster"])
operators = APIRouter(tags=["operators"], dependencies=[for_operators])


@router.get("/nodes", response_model=shapes.Nodes)
async def nodes(backend: BackendDep) -> Response:
    """List nodes. Other tenants' slices show as busy, without their jobs."""
    return many("nodes", await backend.nodes())


@router.get("/workloads", response_model=shapes.Workloads)
async def workloads(backend: BackendDep) -> Response:
    """List what pools have learned, the most recently run last."""
    return many("workloads", await backend.workloads())


@router.get("/tenants", response_model=shapes.Tenants)
async def tenants(backend: BackendDep) -> Response:
    """List tenants' terms, and what they have used up to now."""
    return many("tenants", await backend.tenants())


@operators.post("/nodes/{name}/drain", response_model=Node, openapi_extra=taking(NodeDrain))
async def drain(name: str, fields: Fields, backend: BackendDep) -> Response:
    """Start nothing more on a node or GPU."""
    asked = validate(NodeDrain, fields)
    return one(await backend.drain(name, asked.gpu, asked.reason, asked.evict))


@operators.post("/nodes/{name}/resume", response_model=Node, openapi_extra=taking(NodePart))
async def resume(name: str, fields: Fields, backend: BackendDep) -> Response:
    """End a drain, and lift the cordon that a fatal error put on a GPU."""
    return one(await backend.resume(name, validate(NodePart, fields).gpu))


@operators.patch("/tenants/{name}/terms", response_model=Tenant, openapi_extra=taking(NewTerms))
async def set_terms(name: str, fields: Fields, backend: BackendDep) -> Response:
    """Change a tenant's terms in a pool."""
    changes = validate(NewTerms, fields).model_dump(exclude_unset=True, exclude={"version"})
    return one(await backend.set_terms(name, cast(TermChanges, changes)))


@operators.post("/slowdowns", status_code=204, openapi_extra=taking(Slowdowns))
async def set_slowdowns(fields: Fields, backend: BackendDep) -> None:
    """Tell a pool how slow its GPUs are."""
    await backend.set_slowdowns(validate(Slowdowns, fields).slowdowns)


@operators.get("/rejected", response_model=shapes.Rejections)
async def rejected(backend: BackendDep) -> Response:
    """List the messages that could not be used, oldest first."""
    return many("rejected", await backend.rejected())
