"""Who the tenants are, from the topic `accounts`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from slicewise.bus import is_kafka, topics
from slicewise.bus.kafka.security import Security
from slicewise.bus.protocol import Bus, Reader, fold, latest
from slicewise.events.base import DEFAULT
from slicewise.identity.stored_accounts import UnreadableAccount, read_account
from slicewise_agent.node.settings import AgentSettings
from slicewise_agent.node.users import Tenant, User, by_uid, tenants_user

_FOLLOW_EVERY_S = 10


class Accounts:
    def __init__(self, reader: Reader, values: dict[str, bytes], has_logins: bool) -> None:
        self._reader = reader
        self._values = values
        self._has_logins = has_logins
        self._tenants_by_uid: asyncio.Task[dict[int, list[Tenant]]] | None = None
        """Kept for a while, since it asks the directory service about every tenant."""
        self._lock = asyncio.Lock()
        self._missed: set[str] = set()
        """Tenants that lately had no user even after catching up, which on Kafka can take 0.1 s."""

    async def tenant(self, name: str) -> Tenant:
        async with self._lock:
            await self._read_new()
            if not self._tenant(name).user and name not in self._missed:
                await self._catch_up()
                self._missed.add(name)
        return self._tenant(name)

    async def user_of(self, name: str, settings: AgentSettings) -> User | None:
        """None is the agent's own."""
        tenant = await self.tenant(name)
        choose = partial(tenants_user, tenant, settings.node, settings.users)
        if not (tenant.user or settings.users.default_user):
            return choose({})
        if not self._tenants_by_uid:
            accounts = (read_account(*item) for item in self._values.items())
            tenants = [self._tenant(each.name) for each in accounts if each.user and not each.removed]
            self._tenants_by_uid = asyncio.create_task(asyncio.to_thread(by_uid, tenants))
        return await asyncio.to_thread(choose, await self._tenants_by_uid)

    async def follow(self) -> None:
        """It never waits in a read, which would keep the lock from a start."""
        while True:
            await asyncio.sleep(_FOLLOW_EVERY_S)
            async with self._lock:
                await self._read_new()
                self._missed.clear()
                self._tenants_by_uid = None

    async def _read_new(self) -> None:
        if records := await self._reader.read(0):
            fold(self._values, records)
            await self._catch_up()

    async def _catch_up(self) -> None:
        await latest(self._reader, self._values)
        self._tenants_by_uid = None

    def _tenant(self, name: str) -> Tenant:
        if name not in self._values:
            # Only an operator or a writer of the bus can name it. A bus with logins lets tenants write too.
            return Tenant(name, is_owner=name == DEFAULT or not self._has_logins)
        if isinstance(account := read_account(name, self._values[name]), UnreadableAccount):
            # It may name a user, so it must not pass for none.
            account.check_open()
        return Tenant(name, account.operator and not account.removed, account.user, account.shares_user)


@asynccontextmanager
async def open_accounts(bus: Bus) -> AsyncIterator[Accounts]:
    has_logins = is_kafka(bus.address) and Security.from_environment() != Security()
    async with bus.reader(topics.ACCOUNTS.name) as reader:
        yield Accounts(reader, await latest(reader), has_logins)
