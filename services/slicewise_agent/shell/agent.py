"""Joins the agent's core to the bus, the GPUs and real processes.

Each incarnation is built from the journal and the GPUs alone. So a crash, an outage of the bus and a
request for the inventory are all handled alike: by starting a new one.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any

from slicewise.bus import topics
from slicewise.bus.protocol import END, Bus, Reader, publish
from slicewise.bus.runner import announce, log, set_aside
from slicewise.errors import BadInput, Unavailable
from slicewise.events.base import AttemptRef, Event, Outcome, tenant_of
from slicewise.events.codec import Decoder
from slicewise.events.commands import Command
from slicewise.events.inbox import Leaving
from slicewise.gpu.cordons import Cordons
from slicewise.gpu.device import Gpu
from slicewise.sealing import KeyPair
from slicewise_agent.core import AgentCore
from slicewise_agent.core import instructions as local
from slicewise_agent.core.activity import Windows
from slicewise_agent.executor.launcher import Launcher
from slicewise_agent.executor.orders import order_for
from slicewise_agent.node.disk import trim_ballast
from slicewise_agent.node.gpus import NodeGpus
from slicewise_agent.node.journal import Entry, Journal
from slicewise_agent.node.settings import AgentSettings
from slicewise_agent.shell.accounts import Accounts, open_accounts
from slicewise_agent.shell.housekeeping import Housekeeper
from slicewise_agent.shell.log_shipper import LogShipper
from slicewise_agent.shell.monitor import Attendant, Surroundings
from slicewise_agent.shell.starter import Starter

_STALE_AFTER_S = 20
"""Less than the time after which placement gives a node up, and may start its jobs elsewhere."""
_decode = Decoder[Command](Command)


class Agent:
    def __init__(self, settings: AgentSettings, journal: Journal, gpus: Sequence[Gpu]) -> None:
        self.settings = settings
        self.journal = journal
        self.hardware = NodeGpus(gpus, Cordons(journal.folder, settings.node))
        self.launcher = Launcher()
        self.starter = Starter(settings, journal, len(gpus))
        self.housekeeper = Housekeeper(settings, [journal.folder, journal.others_folder])
        self.last_known_incarnation = 0
        self.key = KeyPair()
        """Each incarnation has its own, and only in memory, so the commands on the bus are soon of no use."""

    def close(self) -> None:
        """Running jobs carry on, and the next agent adopts them."""
        self.launcher.close()
        self.hardware.close()
        self.journal.close()

    async def run(self, bus: Bus) -> None:
        trim_ballast(self.journal.state_folder)
        await bus.create(topics.of_pool(self.settings.pool))
        self.launcher.refill()
        topic = topics.commands(self.settings.pool).name
        try:
            async with (
                open_accounts(bus) as accounts,
                bus.reader(topic, offset=END, key=self.settings.node) as commands,
            ):
                entries = self.journal.entries()
                seen = await asyncio.gather(*map(self.observe, self.hardware.uuids))
                identity = self._identity()
                async with _saying_goodbye(bus, identity), asyncio.TaskGroup() as tasks:
                    _Incarnation(self, identity, bus, accounts, tasks, seen, entries).begin(commands)
        except (ExceptionGroup, OSError) as failure:
            first = failure.exceptions[0] if isinstance(failure, ExceptionGroup) else failure
            if isinstance(first, OSError):
                raise Unavailable(f"cannot use the journal: {first}") from None
            raise first from None

    async def observe(self, uuid: str) -> local.GpuSeen:
        """A full disk shows as a problem of every GPU, so that jobs wait or go elsewhere."""
        seen = await self.hardware.observe(uuid)
        if seen.state and not seen.state.problem and (shortage := self.starter.disk_shortage()):
            seen.state = replace(seen.state, problem=shortage)
        return seen

    def _identity(self) -> local.Identity:
        settings, incarnation = self.settings, self.journal.next_incarnation(self.last_known_incarnation)
        self.key = KeyPair()
        return local.Identity(
            settings.pool,
            settings.node,
            self.journal.id,
            incarnation,
            settings.may_switch_mig,
            settings.observe_only,
            replace(settings.host, public_key=self.key.public_key),
        )


@asynccontextmanager
async def _saying_goodbye(bus: Bus, identity: local.Identity) -> AsyncIterator[None]:
    try:
        yield
    except asyncio.CancelledError:
        leaving = Leaving(pool=identity.pool, node=identity.node, incarnation=identity.incarnation)
        with suppress(Unavailable, TimeoutError):
            await asyncio.wait_for(publish(bus, [leaving]), 1)
        raise


class _Incarnation:
    def __init__(
        self,
        agent: Agent,
        identity: local.Identity,
        bus: Bus,
        accounts: Accounts,
        tasks: asyncio.TaskGroup,
        seen: list[local.GpuSeen],
        entries: list[Entry],
    ) -> None:
        self._agent = agent
        self._identity = identity
        self._bus = bus
        self._accounts = accounts
        self._tasks = tasks
        windows = Windows(agent.settings.activity_window_s, agent.settings.activity_repeat_s)
        self._core = AgentCore(identity, seen, [entry.assignment for entry in entries], windows)
        self._entries = {entry.assignment.attempt.key: entry for entry in entries}
        self._early_halts: dict[str, local.Halt] = {}
        """Of attempts that are not in the journal yet."""
        self._shipper = LogShipper(bus, agent.journal.folder)
        self._around = Surroundings(
            agent.settings, self._shipper, agent.hardware, self._tell_core, agent.launcher.refill
        )
        self._outbox: list[Event] = [self._core.inventory()]
        self._has_mail = asyncio.Event()

    def begin(self, commands: Reader) -> None:
        chores = [
            self._accounts.follow(),
            self._shipper.run(),
            self._agent.housekeeper.run(self._bus, self._paths_in_use),
        ]
        watches = map(self._watch_gpu, self._agent.hardware.uuids)
        for job in (self._send(), self._obey(commands), self._beat(), *chores, *watches):
            self._tasks.create_task(job)
        for entry in self._entries.values():
            self._tasks.create_task(Attendant(self._around, entry).follow(None))
        announce("ready", node=self._identity.node, adopted=len(self._entries))

    def _tell_core(self, event: Command | local.Observation) -> None:
        for output in self._core.handle(event, time.time()):
            match output:
                case Event():
                    self._post(output)
                case local.ApplyLayout():
                    self._tasks.create_task(self._repartition(output))
                case local.Uncordon():
                    self._tasks.create_task(self._uncordon(output.gpu))
                case local.Launch():
                    self._tasks.create_task(self._launch(output))
                case local.Halt() if output.key in self._entries:
                    self._entries[output.key].halt(output)
                case local.Halt():
                    self._early_halts[output.key] = output
                case local.Forget():
                    self._forget(output.key)
                case local.Reincarnate():
                    self._agent.last_known_incarnation = output.above
                    raise Unavailable(output.reason)

    def _forget(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            entry.clear_up()
        self._early_halts.pop(key, None)
        self._agent.journal.forget(key)

    def _paths_in_use(self) -> set[str]:
        entries = self._entries.values()
        return self._shipper.paths_in_use | {
            str(path) for each in entries for path in (each.log_file, each.scratch_folder, each.report_folder)
        }

    def _post(self, event: Event) -> None:
        self._outbox.append(event)
        self._has_mail.set()

    async def _send(self) -> None:
        """One sender keeps the events in order, which the heartbeat's digest relies on."""
        while True:
            self._has_mail.clear()
            events, self._outbox = self._outbox, []
            await publish(self._bus, events)
            await self._has_mail.wait()

    async def _obey(self, commands: Reader) -> None:
        awake_s = time.time()
        while True:
            records = await commands.read(1)
            if time.time() - awake_s > _STALE_AFTER_S:
                raise Unavailable("the agent was suspended, so its commands may be stale")
            awake_s = time.time()
            for record in records:
                try:
                    command = _decode(record.value)
                except BadInput as error:
                    self._post(set_aside(record, error))
                else:
                    self._tell_core(command)

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(self._agent.settings.heartbeat_s)
            trim_ballast(self._agent.journal.state_folder)
            self._tell_core(local.HeartbeatDue())

    async def _watch_gpu(self, uuid: str) -> None:
        while True:
            await asyncio.sleep(self._agent.settings.heartbeat_s)
            self._tell_core(await self._agent.observe(uuid))

    async def _repartition(self, order: local.ApplyLayout) -> None:
        done = await self._agent.hardware.repartition(order, self._identity)
        if done.error:
            log.warning("repartition failed", gpu=done.seen.index, cause=done.error)
        self._agent.starter.outdate_devices()
        self._tell_core(done)
        if not done.seen.emulated:
            await self._agent.starter.refresh_devices()

    async def _uncordon(self, uuid: str) -> None:
        self._tell_core(await self._agent.hardware.uncordon(uuid))

    async def _launch(self, launch: local.Launch) -> None:
        attempt = launch.assignment.attempt
        try:
            entry, order = await self._enter(launch)
            child = self._agent.launcher.take(launch.assignment.devices)
        except BadInput as error:
            return self._refuse(attempt, "failed", str(error))
        except Unavailable as error:
            return self._refuse(attempt, "unplaced", str(error))
        except OSError as error:
            return self._refuse(attempt, "unplaced", f"{self._identity.node} cannot start it: {error}")
        log.info("starting", job=attempt.job, attempt=attempt.number, place=str(launch.assignment.place))
        try:
            await child.order(order)
            await Attendant(self._around, entry).follow(child)
        finally:
            child.let_go()

    async def _enter(self, launch: local.Launch) -> tuple[Entry, dict[str, Any]]:
        tenant = await self._accounts.tenant(tenant_of(launch.start.attempt.job))
        user = await self._agent.starter.user_of(tenant, self._accounts.with_users())
        key = launch.assignment.attempt.key
        env = self._agent.key.open(launch.start.env, tenant_of(launch.start.attempt.job))
        start = launch.start.model_copy(update={"env": env})
        prepared = await self._agent.starter.prepare(start, launch.assignment, user)
        entry = self._entries[key] = self._agent.journal.add(launch.assignment, prepared.setup)
        if halt := self._early_halts.pop(key, None):
            entry.halt(halt)
        return entry, order_for(entry, prepared)

    def _refuse(self, attempt: AttemptRef, outcome: Outcome, reason: str) -> None:
        log.warning("not started", job=attempt.job, attempt=attempt.number, cause=reason)
        self._tell_core(local.Exited(attempt.key, outcome, reason, time.time()))
