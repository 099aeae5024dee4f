"""Tells who a token or a local user is."""

import asyncio
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from slicewise.events.accounts import Account
from slicewise.events.base import DEFAULT
from slicewise.identity.tokens import token_hash
from slicewise.identity.unix_users import uid_of
from slicewise_gateway.auth.callers import Caller
from slicewise_gateway.errors import Refusal
from slicewise_gateway.mirror.table import Journal

_USERS_KEPT_S = 30
"""The machine's users can change while the accounts do not."""


@dataclass(frozen=True, slots=True)
class Credentials:
    token: str | None = field(repr=False)
    uid: int | None
    """Of the process at the other end of a Unix socket, as the kernel gives it."""


class Identities:
    def __init__(self, accounts: Journal[Account], owner_token: str | None) -> None:
        self._accounts = accounts
        self._owner_hash = owner_token and token_hash(owner_token)
        self._indexed_serial = 0
        self._by_hash: dict[str, Account] = {}
        self._names_by_uid: asyncio.Future[dict[int | None, list[str]]] | None = None
        self._looked_up_s = 0.0

    async def caller(self, credentials: Credentials) -> Caller:
        self._index()
        if credentials.token:
            return self._holder(credentials.token, self._by_hash)
        if credentials.uid is not None:
            return await self._local(credentials.uid)
        raise Refusal(401, "no token was sent; run `slicewise login`, or send `Authorization: Bearer TOKEN`")

    def confirm(self, credentials: Credentials, caller: Caller, accounts: Mapping[str, Account]) -> None:
        """Raises unless these newer accounts still give the caller its rights."""
        if credentials.token:
            is_same = self._holder(credentials.token, _by_hash(accounts)) == caller
        else:
            account = accounts.get(caller.tenant)
            is_same = _is_owner(caller.uid) or bool(
                account and not account.removed and account.operator == caller.operator
            )
        if not is_same:
            raise Refusal(503, "your account has changed; try again")

    def _index(self) -> None:
        if self._indexed_serial != self._accounts.serial:
            self._indexed_serial, self._names_by_uid = self._accounts.serial, None
            self._by_hash = _by_hash(self._accounts.rows)

    def _holder(self, token: str, by_hash: Mapping[str, Account]) -> Caller:
        """Only hashes are compared, so the time that it takes tells nothing of a token."""
        if (sha256 := token_hash(token)) == self._owner_hash:
            return Caller(DEFAULT, operator=True)
        if not (account := by_hash.get(sha256)):
            raise Refusal(401, "the token is unknown or revoked; get a new one, and run `slicewise login`")
        return Caller(account.name, account.operator, account.max_priority)

    async def _local(self, uid: int) -> Caller:
        if not self._names_by_uid or time.monotonic() > self._looked_up_s + _USERS_KEPT_S:
            self._looked_up_s = time.monotonic()
            # A directory service may be slow to answer.
            accounts = list(self._accounts.rows.values())
            self._names_by_uid = asyncio.ensure_future(asyncio.to_thread(_names_by_uid, accounts))
        names = (await asyncio.shield(self._names_by_uid)).get(uid, [])
        accounts = [
            account for name in names if (account := self._accounts.rows.get(name)) and not account.removed
        ]
        is_owner = _is_owner(uid)
        if len(accounts) == 1:
            return Caller(accounts[0].name, accounts[0].operator or is_owner, accounts[0].max_priority, uid)
        if is_owner:
            return Caller(DEFAULT, operator=True, uid=uid)
        if accounts:
            raise Refusal(401, f"several tenants have the user {uid}; run `slicewise login URL` with a token")
        raise Refusal(
            401, f"no tenant has the user {uid}; ask an operator for `slicewise tenant add NAME --user {uid}`"
        )


def _is_owner(uid: int | None) -> bool:
    """These two can read the bus, or its credentials, anyway."""
    return uid in (0, os.geteuid())


def _by_hash(accounts: Mapping[str, Account]) -> dict[str, Account]:
    return {token.sha256: found for found in accounts.values() if not found.removed for token in found.tokens}


def _names_by_uid(accounts: list[Account]) -> dict[int | None, list[str]]:
    names: dict[int | None, list[str]] = {}
    for account in accounts:
        names.setdefault(uid_of(account.user) if account.user else None, []).append(account.name)
    return names
