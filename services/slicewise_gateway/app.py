"""Puts the routes together."""

from typing import Any

from fastapi import Depends, FastAPI
from pydantic.json_schema import models_json_schema

from slicewise import __version__
from slicewise_gateway import dashboard
from slicewise_gateway.api import accounts, cluster, events, jobs
from slicewise_gateway.api.context import Context
from slicewise_gateway.api.models import BODIES, Problem
from slicewise_gateway.api.parameters import only_known_parameters
from slicewise_gateway.auth.cross_site import Guard
from slicewise_gateway.errors import explain_errors

_ROUTERS = jobs.router, events.router, cluster.router, accounts.router, cluster.operators, accounts.operators
_PROBLEM = {
    "description": "Refused, or with 503 not possible just now.",
    "content": {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}},
}


class _App(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        models = [(model, "validation") for model in (*BODIES, Problem)]
        _, schemas = models_json_schema(models, ref_template="#/components/schemas/{model}")  # type: ignore[arg-type]
        document["components"]["schemas"] |= schemas["$defs"]
        return document


def create_app(context: Context) -> FastAPI:
    app = _routed()
    app.state.context = context
    app.add_middleware(Guard, allowed_hosts=context.settings.allowed_hosts)
    explain_errors(app)
    return app


def openapi_document() -> dict[str, Any]:
    """What `/openapi.json` gives."""
    return _routed().openapi()


def _routed() -> FastAPI:
    app = _App(
        title="Slicewise",
        version=__version__,
        # These pages would load their scripts from elsewhere.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        responses={"default": _PROBLEM},
        generate_unique_id_function=lambda route: route.name,
    )
    for router in _ROUTERS:
        app.include_router(router, prefix="/v1", dependencies=[Depends(only_known_parameters)])
    app.include_router(dashboard.router)
    return app
