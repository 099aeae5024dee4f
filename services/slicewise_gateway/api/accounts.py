"""Tenants' accounts and tokens."""

from collections.abc import AsyncIterator
from contextlib import nullcontext
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Depends, Request

from slicewise.client.backend import Accounts
from slicewise.client.on_bus.accounts import BusAccounts
from slicewise.events.codec import validate
from slicewise.identity.account_changes import AccountChanges, AccountSummary
from slicewise_gateway.api import models
from slicewise_gateway.api.context import CallerDep, ContextDep, require_operator
from slicewise_gateway.api.inputs import Fields, body_of
from slicewise_gateway.api.models import Issued, Me, NewAccount
from slicewise_gateway.mirror.views import TableView

router = APIRouter(tags=["accounts"])
operators = APIRouter(tags=["operators"], dependencies=[Depends(require_operator)])


async def _accounts(request: Request, caller: CallerDep, context: ContextDep) -> AsyncIterator[Accounts]:
    # A request that waits for the lease must not make a token after its own has been revoked.
    confirm = partial(context.authenticator.confirm, caller)
    is_limited = request.method != "GET" and not caller.operator
    async with context.limits[caller.tenant].account_change() if is_limited else nullcontext():
        yield BusAccounts(context.link, TableView(context.mirror.accounts, caller.visible_account), confirm)


AccountsDep = Annotated[Accounts, Depends(_accounts)]


@router.get("/me")
async def me(caller: CallerDep) -> Me:
    """Say who the caller is."""
    return Me(tenant=caller.tenant, operator=caller.operator, max_priority=caller.max_priority)


@router.get("/accounts")
async def list_accounts(accounts: AccountsDep) -> models.Accounts:
    """List accounts. A tenant sees its own."""
    return models.Accounts(accounts=await accounts.all())


@operators.post("/accounts", status_code=201, openapi_extra=body_of(NewAccount))
async def add_account(fields: Fields, accounts: AccountsDep) -> Issued:
    """Add a tenant, with its first token."""
    asked = validate(NewAccount, fields)
    account, token = await accounts.add(asked.name, asked)
    return Issued(account=account, token=token)


@operators.patch("/accounts/{name}", openapi_extra=body_of(AccountChanges))
async def change_account(name: str, fields: Fields, accounts: AccountsDep) -> AccountSummary:
    """Change a tenant's user, its limit on priority, or whether it is an operator."""
    return await accounts.change(name, validate(AccountChanges, fields))


@operators.delete("/accounts/{name}", status_code=204)
async def remove_account(name: str, accounts: AccountsDep) -> None:
    """Remove a tenant and its tokens. Its jobs stay."""
    await accounts.remove(name)


@router.post("/accounts/{name}/tokens", status_code=201)
async def add_token(name: str, caller: CallerDep, accounts: AccountsDep) -> Issued:
    """Make another token. For operators, and for the tenant itself through the Unix socket."""
    caller.require_tenant(name)
    # Or a stolen token could make another, which would outlive its revocation.
    if caller.uid is None:
        caller.require_operator(
            "make tokens, except for a tenant who comes through the gateway's Unix socket"
        )
    account, token = await accounts.add_token(name)
    return Issued(account=account, token=token)


@router.delete("/accounts/{name}/tokens")
async def revoke_tokens(
    name: str, caller: CallerDep, accounts: AccountsDep, id: str | None = None
) -> AccountSummary:
    """Revoke the token of this id, or else all. Its open streams end."""
    caller.require_tenant(name)
    return await accounts.revoke(name, id)
