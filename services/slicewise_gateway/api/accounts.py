"""Tenants' accounts and tokens."""

from collections.abc import AsyncIterator
from contextlib import nullcontext
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Request

from slicewise.backends.bus_accounts import BusAccounts
from slicewise.backends.interface import Accounts
from slicewise.events.codec import validate
from slicewise.identity.account_changes import AccountChanges, AccountSummary
from slicewise_gateway.api import models as shapes
from slicewise_gateway.api.bodies import Fields
from slicewise_gateway.api.context import CallerDep, ContextDep, CredentialsDep, for_operators
from slicewise_gateway.api.models import Issued, Me, NewAccount, taking
from slicewise_gateway.mirror.views import views_for

router = APIRouter(tags=["accounts"])
operators = APIRouter(tags=["operators"], dependencies=[for_operators])


async def _accounts(
    request: Request, credentials: CredentialsDep, caller: CallerDep, context: ContextDep
) -> AsyncIterator[Accounts]:
    # A request that waits for the lease must not make a token after its own has been revoked.
    confirm = partial(context.identities.confirm, credentials, caller)
    is_limited = request.method != "GET" and not caller.operator
    async with context.throttle.changing_account(caller.tenant) if is_limited else nullcontext():
        yield BusAccounts(context.link, views_for(caller, context).accounts, confirm)


AccountsDep = Annotated[Accounts, Depends(_accounts)]


async def _own(name: str, caller: CallerDep) -> None:
    caller.require_tenant(name)


async def _vouched_for(caller: CallerDep) -> None:
    """Or a stolen token could make another, which would outlive its revocation."""
    if caller.uid is None:
        caller.require_operator(
            "make tokens, except for a tenant who comes through the gateway's Unix socket"
        )


@router.get("/me")
async def me(caller: CallerDep) -> Me:
    """Say who the caller is."""
    return Me(tenant=caller.tenant, operator=caller.operator, max_priority=caller.max_priority)


@router.get("/accounts")
async def list_accounts(accounts: AccountsDep) -> shapes.Accounts:
    """List accounts. A tenant sees its own."""
    return shapes.Accounts(accounts=await accounts.all())


@operators.post("/accounts", status_code=201, openapi_extra=taking(NewAccount))
async def add_account(fields: Fields, accounts: AccountsDep) -> Issued:
    """Add a tenant, with its first token."""
    asked = validate(NewAccount, fields)
    account, token = await accounts.add(asked.name, asked)
    return Issued(account=account, token=token)


@operators.patch("/accounts/{name}", openapi_extra=taking(AccountChanges))
async def change_account(name: str, fields: Fields, accounts: AccountsDep) -> AccountSummary:
    """Change a tenant's user, its limit on priority, or whether it is an operator."""
    return await accounts.change(name, validate(AccountChanges, fields))


@operators.delete("/accounts/{name}", status_code=204)
async def remove_account(name: str, accounts: AccountsDep) -> None:
    """Remove a tenant and its tokens. Its jobs stay."""
    await accounts.remove(name)


@router.post("/accounts/{name}/tokens", status_code=201, dependencies=[Depends(_own), Depends(_vouched_for)])
async def add_token(name: str, accounts: AccountsDep) -> Issued:
    """Make another token. For operators, and for the tenant itself through the Unix socket."""
    account, token = await accounts.add_token(name)
    return Issued(account=account, token=token)


@router.delete("/accounts/{name}/tokens", dependencies=[Depends(_own)])
async def revoke_tokens(name: str, accounts: AccountsDep, id: str | None = None) -> AccountSummary:
    """Revoke the token of this id, or else all. Its open streams end."""
    return await accounts.revoke(name, id)
