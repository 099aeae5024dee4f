"""The faults. Each runs while jobs stream, and gives the seconds until a new job has started."""

import asyncio
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import product

import httpx

from benchmarks import faults_brokers
from benchmarks.faults_trial import PATIENCE_S, Request, Trial, Violation
from slicewise.bus import open_bus, topics
from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.protocol import Message, publish
from slicewise.events.base import DEFAULT, AttemptRef
from slicewise.events.telemetry import SamplesEnded
from tests.broker import JarBroker, free_port
from tests.e2e.cluster import Cluster, eventually

_INBOX = topics.inbox(DEFAULT).name
_POSTS_AT_ONCE = 16
_SCALED = ("admission", "predictor")


def kill_service(trial: Trial, service: str) -> float:
    """It is started again at once, as systemd or Kubernetes would."""
    trial.cluster.kill(service)
    if service == "agent":
        trial.cluster.start_agent()
    else:
        trial.cluster.start(service, "serve", service)
    return trial.submit_now(f"after-{service}")


class Gateway:
    """A gateway that the jobs of a trial go through."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._listen = f"127.0.0.1:{free_port()}"
        self._token = cluster.cli("tenant", "add", "trial", "--operator").stdout.strip()
        self._start()

    def kill(self, trial: Trial) -> float:
        self._cluster.kill("gateway")
        self._start()
        return trial.submit_now("after-gateway")

    async def send(self, requests: Sequence[Request]) -> None:
        headers = {"Authorization": f"Bearer {self._token}"}
        async with httpx.AsyncClient(base_url=f"http://{self._listen}", headers=headers, timeout=60) as http:
            for at in range(0, len(requests), _POSTS_AT_ONCE):
                await asyncio.gather(*(self._post(http, r) for r in requests[at : at + _POSTS_AT_ONCE]))

    async def _post(self, http: httpx.AsyncClient, request: Request) -> None:
        while True:
            with suppress(httpx.TransportError):
                answer = await http.post("/v1/jobs", json=request)
                if answer.status_code not in (429, 503):
                    answer.raise_for_status()
                    return
            await asyncio.sleep(0.5)

    def _start(self) -> None:
        self._cluster.start("gateway", "serve", "gateway", "--listen", self._listen)


def start_standby(cluster: Cluster) -> None:
    """The owner must stay the owner."""
    before = _reconnections(cluster, "placement")
    cluster.start("standby", "serve", "placement")
    wait_for_members(cluster, _INBOX, 2)
    if _reconnections(cluster, "placement") != before:
        raise Violation("a standby that joined disturbed the owner")


def kill_owner(trial: Trial) -> float:
    trial.cluster.kill("placement")
    took_s = trial.submit_now("after-kill")
    _swap_roles(trial.cluster)
    return took_s


def freeze_owner(trial: Trial) -> float:
    """The owner is woken with decisions in hand that it must not get to commit."""
    frozen = trial.cluster.processes["placement"]
    frozen.send_signal(signal.SIGSTOP)
    try:
        took_s = trial.submit_now("after-freeze")
    finally:
        frozen.send_signal(signal.SIGCONT)
    wait_for_members(trial.cluster, _INBOX, 2)
    trial.submit_now("after-waking")
    _swap_roles(trial.cluster)
    return took_s


def scale_out_and_in(trial: Trial, most: int = 3) -> float:
    """The first instances are killed, those between are asked to stop, and the newest stay."""
    cluster = trial.cluster
    for service, number in product(_SCALED, range(2, most + 1)):
        cluster.start(f"{service}-{number}", "serve", service)
    for service in _SCALED:
        wait_for_members(cluster, service, most)
    trial.submit_now("at-most")
    for service, number in product(_SCALED, range(2, most)):
        cluster.kill(f"{service}-{number}", signal.SIGTERM)
    for service in _SCALED:
        cluster.kill(service)
        cluster.processes[service] = cluster.processes.pop(f"{service}-{most}")
    took_s = trial.submit_now("at-one")
    for service in _SCALED:
        wait_for_members(cluster, service, 1)
    return took_s


def restart_broker(trial: Trial, broker: JarBroker, down_s: float) -> float:
    """Counts from when the broker answers again."""
    broker.kill()
    time.sleep(down_s)
    broker.start()
    return trial.submit_now("after-broker")


def lose_broker(trial: Trial, brokers: Sequence[JarBroker]) -> float:
    """The one that leads the pool's inbox, and for good."""
    address = KafkaAddress.parse(trial.cluster.address)
    brokers[asyncio.run(faults_brokers.leader(address, _INBOX)) - 1].kill()
    took_s = trial.submit_now("after-loss")
    require_replication(trial.cluster, in_sync=2)
    return took_s


def require_replication(cluster: Cluster, in_sync: int) -> None:
    address, wanted = KafkaAddress.parse(cluster.address), {(3, in_sync, 2)}
    eventually(lambda: asyncio.run(faults_brokers.replication(address)) == wanted, PATIENCE_S)


async def require_acks_of_all(cluster: Cluster, brokers: Sequence[JarBroker]) -> None:
    """A send must wait for a follower that is frozen."""
    topic = topics.REJECTED.name
    follower = brokers[await faults_brokers.leader(KafkaAddress.parse(cluster.address), topic) % len(brokers)]
    async with open_bus(cluster.address) as bus:
        await bus.send([Message(topic, "probe", None)])
        with follower.frozen():
            sending = asyncio.create_task(bus.send([Message(topic, "probe", None)]))
            acknowledged, _ = await asyncio.wait([sending], timeout=1)
        await sending
    if acknowledged:
        raise Violation("a record was acknowledged before every replica in sync had it")


def wait_for_predictors(cluster: Cluster) -> None:
    """Jobs run without them, so only their offsets show that every partition is still read."""
    address = KafkaAddress.parse(cluster.address)
    # Faust drops a commit that meets a rebalance, and makes up for it only with the next record.
    for _ in range(4):
        asyncio.run(_touch_all_telemetry(cluster.address))
        with suppress(AssertionError):
            eventually(lambda: asyncio.run(faults_brokers.unread_telemetry(address)) == 0, PATIENCE_S / 4)
            return
    unread = asyncio.run(faults_brokers.unread_telemetry(address))
    raise Violation(f"the predictors left {unread} records of telemetry unread")


async def _touch_all_telemetry(address: str) -> None:
    attempts = (
        AttemptRef("probe", f"{DEFAULT}/probe/{n}", 1) for n in range(10 * topics.TELEMETRY.partitions)
    )
    async with open_bus(address) as bus:
        await publish(bus, [SamplesEnded(pool=DEFAULT, attempt=attempt) for attempt in attempts])


def wait_for_members(cluster: Cluster, group: str, count: int) -> None:
    address = KafkaAddress.parse(cluster.address)
    eventually(lambda: asyncio.run(faults_brokers.members(address, group)) == count, PATIENCE_S)


def _reconnections(cluster: Cluster, name: str) -> int:
    return str((cluster.folder / f"{name}.log").read_text()).count("reconnecting")


def _swap_roles(cluster: Cluster) -> None:
    owner, standby = cluster.processes.pop("standby"), cluster.processes.pop("placement", None)
    cluster.processes |= {"placement": owner} | ({"standby": standby} if standby else {})
