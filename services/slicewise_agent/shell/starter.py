"""Decides as whom, within which limits and in what an attempt is to run, and readies the node for that."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial

from slicewise.bus.runner import log
from slicewise.errors import BadInput, Unavailable
from slicewise.events.commands import Start
from slicewise.gpu.mps.daemon import PIPE_VARIABLE
from slicewise_agent.core.instructions import Assignment
from slicewise_agent.executor.orders import Prepared
from slicewise_agent.node import job_folders
from slicewise_agent.node.cdi import DeviceList
from slicewise_agent.node.cgroups import node_tasks
from slicewise_agent.node.container_runtime import Runtime, Traits
from slicewise_agent.node.disk import shortage
from slicewise_agent.node.journal import Journal, Setup
from slicewise_agent.node.limits import limits_of
from slicewise_agent.node.preflight import obstacle
from slicewise_agent.node.settings import AgentSettings
from slicewise_agent.node.users import Tenant, User, by_uid, tenants_user

_REMEMBER_USERS_S = 10


class Starter:
    """`BadInput` means that the job cannot run as it is, and `Unavailable` that it may elsewhere or later."""

    def __init__(self, settings: AgentSettings, journal: Journal, node_gpus: int) -> None:
        self._settings = settings
        self._journal = journal
        self._limits_of = partial(
            limits_of,
            host=settings.host,
            node_gpus=node_gpus,
            node_tasks=node_tasks(),
            memory_scale=settings.memory_scale,
        )
        self._users: dict[Tenant, User | None] = {}
        self._with_users: Sequence[Tenant] = ()
        self._holders: dict[int, list[Tenant]] = {}
        self._users_expire_s = 0.0
        self._users_turn = asyncio.Lock()
        self._traits: Traits | None = None
        self._devices = DeviceList()
        self._laid_out = False

    async def prepare(self, start: Start, assignment: Assignment, user: User | None) -> Prepared:
        """It may have to wait."""
        settings = self._settings
        if (user or start.image) and PIPE_VARIABLE in dict(assignment.variables):
            raise BadInput(
                f"{settings.node} shares its GPUs through MPS, which serves only plain processes of the "
                "agent's own user; ask for a whole GPU, or leave out the agent's --mps"
            )
        traits = await self._ready_runtime(start) if start.image else None
        if reason := self.disk_shortage() or obstacle(start, settings.memory_scale):
            raise Unavailable(reason)
        if user:
            self._lay_out_for_others()
        limits = self._limits_of(start) if settings.cgroups else None
        name = f"slicewise-{self._journal.id}-{start.attempt.key}"
        by_runtime = traits and not traits.inherits_cgroups
        plan = settings.cgroups.plan(name, limits) if settings.cgroups and limits and not by_runtime else {}
        has_memory_limit = by_runtime or (settings.cgroups and "memory" in settings.cgroups.parents)
        setup = Setup(
            user,
            str(self._journal.others_folder) if user else None,
            name,
            tuple(plan),
            limits.memory_mib if limits and has_memory_limit else 0,
            settings.runtime if start.image else None,
            f"/run/{name}" if start.image and user and start.workdir else None,
        )
        return Prepared(start, setup, limits, plan, traits, settings.max_log_bytes)

    def disk_shortage(self) -> str:
        """Empty if there is room for another job."""
        return shortage(self._journal.folder) or shortage(self._journal.others_folder)

    def outdate_devices(self) -> None:
        self._devices.outdate()

    async def refresh_devices(self) -> None:
        """After a repartition, once containers are in use, so that destroyed slices leave the list."""
        if self._traits and _uses_cdi(self._settings.runtime):
            try:
                await self._devices.refresh()
            except Unavailable as error:
                log.warning("could not list the devices for containers", cause=str(error))

    async def user_of(self, tenant: Tenant, with_users: Sequence[Tenant]) -> User | None:
        """None is the agent's own."""
        choose = partial(tenants_user, tenant, self._settings.node, self._settings.users)
        if not (tenant.user or self._settings.users.default_user):
            return choose({})
        async with self._users_turn:
            if with_users is not self._with_users or time.monotonic() > self._users_expire_s:
                self._holders = await asyncio.to_thread(by_uid, with_users)
                self._users, self._with_users = {}, with_users
                self._users_expire_s = time.monotonic() + _REMEMBER_USERS_S
            if tenant not in self._users:
                self._users[tenant] = await asyncio.to_thread(choose, self._holders)
            return self._users[tenant]

    async def _ready_runtime(self, start: Start) -> Traits:
        if not (runtime := self._settings.runtime):
            raise Unavailable(f"{self._settings.node} runs no containers; install Docker or Podman there")
        self._traits = self._traits or await asyncio.to_thread(runtime.traits)
        if _uses_cdi(runtime) and not start.place.emulated:
            await self._devices.refresh()
        return self._traits

    def _lay_out_for_others(self) -> None:
        folder = self._journal.others_folder
        # A cleaner of temporary files may have been there since, and anyone may have made it anew.
        if not self._laid_out or not (folder / job_folders.MODULE).exists() or job_folders.unsuitable(folder):
            job_folders.lay_out_for_others(folder)
            self._laid_out = True


def _uses_cdi(runtime: Runtime | None) -> bool:
    return runtime is not None and runtime.name == "podman"
