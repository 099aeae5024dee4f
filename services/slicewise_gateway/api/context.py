"""What routes depend on."""

from collections.abc import AsyncIterator
from contextlib import nullcontext
from typing import Annotated

from fastapi import Depends, FastAPI, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from slicewise.backends.bus_link import BusLink
from slicewise.bus.protocol import Bus
from slicewise_gateway.auth.authenticator import Credentials, Identities
from slicewise_gateway.auth.callers import Caller
from slicewise_gateway.auth.rate_limits import Throttle
from slicewise_gateway.mirror.follower import Mirror
from slicewise_gateway.settings import GatewaySettings

PEER_UID = "peer_uid"
"""In a request's state, if it came through a Unix socket."""
AUTHENTICATED = "authenticated"
"""In a request's state: a function that tells its connection the tenant."""
_BEARER = HTTPBearer(auto_error=False, scheme_name="token")


class Context:
    def __init__(self, bus: Bus, settings: GatewaySettings) -> None:
        self.bus = bus
        self.settings = settings
        self.mirror = Mirror()
        self.identities = Identities(self.mirror.accounts, settings.owner_token)
        self.throttle = Throttle()
        self.link = BusLink(lambda: nullcontext(bus))


def context_of(app: FastAPI) -> Context:
    context: Context = app.state.context
    return context


async def _context(request: Request) -> Context:
    return context_of(request.app)


async def _credentials(
    request: Request, bearer: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
) -> Credentials:
    return Credentials(bearer.credentials if bearer else None, getattr(request.state, PEER_UID, None))


ContextDep = Annotated[Context, Depends(_context)]
CredentialsDep = Annotated[Credentials, Depends(_credentials)]


async def _caller(
    request: Request, context: ContextDep, credentials: CredentialsDep
) -> AsyncIterator[Caller]:
    # Without the bus it would not hear that a token is revoked.
    context.mirror.require_current()
    caller = await context.identities.caller(credentials)
    getattr(request.state, AUTHENTICATED)(caller.tenant)
    with context.throttle.admitting(caller.tenant):
        yield caller


CallerDep = Annotated[Caller, Depends(_caller)]
"""Answers 401, 429 or 503 in the route's place."""


async def _operator(caller: CallerDep) -> None:
    caller.require_operator("do this")


for_operators = Depends(_operator)
