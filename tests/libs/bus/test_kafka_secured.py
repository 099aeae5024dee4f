"""TLS, SASL and the ACL set, on a real broker."""

import asyncio
import json
import uuid
from dataclasses import replace

import pytest
import trustme

from slicewise import Client
from slicewise.bus import open_bus, topics
from slicewise.bus.kafka.acls import RIGHTS, acl_set, grant
from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.security import Denied
from slicewise.bus.kafka.topics import create_topics, trim
from slicewise.bus.protocol import Message
from tests.broker import NoBroker, docker_answers, free_port
from tests.broker.secured import password_of, secured_broker, write_identity
from tests.conftest import missing
from tests.e2e.cluster import GROWS, Cluster, eventually

ADA = "slicewise-tenant-ada"


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    users = [ADA, "nobody", *(f"slicewise-{role}" for role in RIGHTS)]
    folder = tmp_path_factory.mktemp("secured")
    try:
        with secured_broker(folder, users) as broker, Cluster(broker.address(), folder) as cluster:
            arguments = ["acls", "--apply", "--tenant", "ada", "--tenant", "bob"]
            applied = cluster.cli(*arguments, env=broker.variables("admin"))
            assert applied.returncode == 0, applied.stderr
            yield broker
    except NoBroker as error:
        (pytest.skip if docker_answers() else missing)(f"a secured broker is run from its jars: {error}")


@pytest.fixture
def log_in(kafka, monkeypatch):
    def as_user(user, **changes):
        for name, value in kafka.variables(user, **changes).items():
            monkeypatch.setenv(name, value)

    return as_user


async def topics_at(address):
    async with open_bus(address) as bus:
        return await bus.topics()


async def send(address, topic, request):
    async with open_bus(address) as bus:
        await bus.send([Message(topic, None, json.dumps(request).encode())])


@pytest.mark.parametrize(
    ("listener", "changes"),
    [
        ("SASL_SSL", {}),
        ("SASL_SSL", {"mechanism": "SCRAM-SHA-256"}),
        ("SASL_SSL", {"mechanism": "PLAIN"}),
        ("SASL_PLAINTEXT", {"ca_file": ""}),
    ],
)
async def test_each_way_to_log_in(kafka, log_in, listener, changes):
    log_in("admin", **changes)
    assert {"jobs", "requests.ada", "inbox.default"} <= await topics_at(kafka.address(listener))


async def test_a_client_certificate_names_the_principal(kafka, log_in, tmp_path):
    log_in(None, cert_file=write_identity(kafka.authority, tmp_path / "own.pem", "slicewise-operator"))
    assert "jobs" in await topics_at(kafka.address("MUTUAL"))
    log_in(None, cert_file=write_identity(kafka.authority, tmp_path / "own.pem", "nobody"))
    with pytest.raises(Denied, match="does not let this client use the topic"):
        await topics_at(kafka.address("MUTUAL"))


@pytest.mark.parametrize(
    ("listener", "user", "changes", "message"),
    [
        ("SASL_SSL", "admin", {"password": "secret-guess"}, "refused the password of admin.*KAFKA_PASSWORD"),
        ("SASL_SSL", "admin", {"password": "secret-guess", "mechanism": "PLAIN"}, "refused the password"),
        ("SASL_SSL", "stranger", {}, "refused the password of stranger"),
        ("SASL_SSL", "admin", {"ca_file": "", "tls": "true"}, "not trusted.*KAFKA_CA_FILE"),
        ("SASL_SSL", "admin", {"ca_file": ""}, "wants TLS; set SLICEWISE_KAFKA_TLS"),
        ("SASL_SSL", None, {}, "wants a SASL login.*KAFKA_USERNAME"),
        ("SASL_PLAINTEXT", None, {"ca_file": ""}, "wants a SASL login"),
        ("SASL_PLAINTEXT", "admin", {"ca_file": "", "mechanism": "SCRAM-SHA-256"}, "not offer SCRAM-SHA-256"),
        ("PLAINTEXT", None, {}, "does not speak TLS on this port"),
        ("PLAINTEXT", "admin", {"ca_file": ""}, "takes no SASL login"),
        ("MUTUAL", None, {}, "wants a client certificate.*KAFKA_CERT_FILE"),
        ("MISNAMED", None, {}, "localhost:.* certificate for another name"),
        (
            "SASL_SSL",
            ADA,
            {},
            "only produces to slicewise.requests.ada, and does the rest through the gateway",
        ),
        ("SASL_SSL", "nobody", {}, "does not let the user nobody use the topic.*acls --apply"),
    ],
)
async def test_a_refusal_names_its_cause(kafka, log_in, listener, user, changes, message):
    log_in(user, **changes)
    with pytest.raises(Denied, match=message) as caught:
        await topics_at(kafka.address(listener))
    assert "secret-" not in str(caught.value)


async def test_a_certificate_of_another_authority_is_refused(kafka, log_in, tmp_path):
    log_in(None, cert_file=write_identity(trustme.CA(), tmp_path / "own.pem", "admin"))
    with pytest.raises(Denied, match="wants a client certificate that it trusts"):
        await topics_at(kafka.address("MUTUAL"))


@pytest.mark.parametrize(
    ("user", "topic"),
    [
        *((ADA, topic) for topic in ("requests", "requests.bob", "inbox.default", "commands.default")),
        *((ADA, topic) for topic in ("accounts", "jobs")),
        ("slicewise-agent", "commands.default"),
        ("slicewise-agent", "accounts"),
        ("slicewise-gateway", "commands.default"),
        ("slicewise-operator", "state.default"),
    ],
)
async def test_who_may_not_write(kafka, log_in, user, topic):
    log_in(user)
    with pytest.raises(
        Denied, match=f"does not let the user {user} (use|write) the topic slicewise.{topic};"
    ):
        await send(kafka.address(), topic, {"command": ["true"]})


@pytest.mark.parametrize(
    ("user", "topic"),
    [
        *((ADA, topic) for topic in ("jobs", "logs", "requests.ada", "requests.bob")),
        ("slicewise-agent", "requests"),
        ("slicewise-predictor", "inbox.default"),
        ("slicewise-gateway", "state.default"),
    ],
)
async def test_who_may_not_read(kafka, log_in, user, topic):
    log_in(user)
    with pytest.raises(Denied, match=f"does not let the user {user} (use|read) the topic slicewise.{topic};"):
        async with open_bus(kafka.address()) as bus, bus.reader(topic) as reader:
            await reader.read(30)


async def test_a_service_checks_topics_but_makes_none(kafka, log_in):
    log_in("slicewise-placement")
    async with open_bus(kafka.address()) as bus:
        await bus.create(topics.of_pool("default"))
        with pytest.raises(Denied, match=r"create the topic slicewise\.\w+\.other;.*acls --apply"):
            await bus.create(topics.of_pool("other"))


@pytest.mark.parametrize(
    ("role", "topic"), [("admission", topics.REQUESTS), ("placement", topics.inbox("default"))]
)
async def test_only_its_reader_trims_a_topic(kafka, log_in, role, topic):
    log_in(f"slicewise-{role}")
    await trim(KafkaAddress.parse(kafka.address()), topic, 0, 0)
    log_in("slicewise-operator")
    with pytest.raises(Denied, match="trim"):
        await trim(KafkaAddress.parse(kafka.address()), topic, 0, 0)


async def test_only_an_admin_grants(kafka, log_in):
    log_in("slicewise-operator")
    with pytest.raises(Denied, match="only its admins"):
        await grant(KafkaAddress.parse(kafka.address()), acl_set("slicewise.", {}, {"eve": "User:eve"}))


@pytest.mark.parametrize(
    ("role", "withheld", "message"),
    [
        ("admission", ("group", "Read", "admission"), "use the group {}admission"),
        ("placement", ("group", "Read", "inbox."), "use the group {}inbox.default"),
        ("placement", ("transactional-id", "Write", "inbox."), "use the transactional id {}inbox.default"),
        ("placement", ("topic", "Write", "state."), "write the topic {}state.default"),
        (
            "predictor",
            ("topic", "Write", topics.FORECAST_WINDOWS.name),
            "write the topic {}predictor-windows",
        ),
    ],
)
async def test_a_service_that_lacks_one_acl_says_which_and_ends(
    kafka, log_in, tmp_path, role, withheld, message
):
    log_in("admin")
    address = replace(KafkaAddress.parse(kafka.address()), prefix=f"{uuid.uuid4().hex[:8]}.")
    await create_topics(address, topics.of_pool("default"))
    acls = acl_set(address.prefix, {role: f"User:slicewise-{role}"}, {})
    await grant(
        address,
        [
            acl
            for acl in acls
            if (acl.resource, acl.operation, acl.name.removeprefix(address.prefix)) != withheld
        ],
    )
    with Cluster(str(address), tmp_path) as cluster:
        cluster.start(role, "serve", role, env=kafka.variables(f"slicewise-{role}"))
        assert cluster.processes[role].wait(90) == 2
        assert message.format(address.prefix) in cluster.service_logs().splitlines()[-1]
        assert "Traceback" not in cluster.service_logs()


def test_a_command_with_a_wrong_password(kafka, tmp_path):
    with Cluster(kafka.address(), tmp_path) as cluster:
        done = cluster.cli("status", env=kafka.variables("admin", password="secret-guess"))
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "refused the password" in done.stderr and "secret-" not in done.stderr


def test_each_service_runs_under_its_own_principal(kafka, log_in, tmp_path, monkeypatch):
    log_in("slicewise-operator")
    gateway = f"127.0.0.1:{free_port()}"
    with Cluster(kafka.address(), tmp_path) as cluster:
        for role in ("predictor", "admission", "placement"):
            cluster.start(role, "serve", role, env=kafka.variables(f"slicewise-{role}"))
        cluster.start_agent(env=kafka.variables("slicewise-agent"))
        cluster.start(
            "gateway", "serve", "gateway", "--listen", gateway, env=kafka.variables("slicewise-gateway")
        )
        monkeypatch.setenv(
            "SLICEWISE_TOKEN", cluster.cli("tenant", "add", "ops", "--operator").stdout.strip()
        )
        eventually(cluster.client.nodes)
        cluster.wait_for_log("predictor", "ready")
        grows = cluster.client.submit(GROWS, time_limit="9s", restart="early")

        log_in(ADA)
        asyncio.run(send(kafka.address(), "requests.ada", {"type": "drain", "node": "n1"}))
        asyncio.run(send(kafka.address(), "requests.ada", {"command": ["true"], "tenant": "bob"}))
        asyncio.run(send(kafka.address(), "requests.ada", {"command": ["env"], "id": "of-ada"}))

        log_in("slicewise-operator")
        [job] = eventually(
            lambda: [job for job in cluster.client.jobs() if job.id == "of-ada" and job.finished]
        )
        # It has no user, and only an operator's jobs run as the agent's.
        assert (job.tenant, job.state, job.history[0].started_s) == ("ada", "failed", None)
        job = cluster.run(["env"], env={})
        assert "SLICEWISE_ATTEMPT" in cluster.output(job) and "SLICEWISE_KAFKA" not in cluster.output(job)
        causes = eventually(
            lambda: (found := cluster.client.rejected())[1:] and sorted(r.cause for r in found)
        )
        assert "only operators may drain" in causes[0] and "belongs to tenant 'ada'" in causes[1]
        assert cluster.client.wait(grows, 90).history[0].outcome == "restarted"
        with Client(f"http://{gateway}") as remote:
            assert remote.set_terms("ada", weight=2).terms.weight == 2
            job = remote.wait(remote.submit(["echo", "by the gateway"]), 90)
            assert "".join(chunk.text for chunk in remote.logs(job)) == "by the gateway\n"
        assert all(process.poll() is None for process in cluster.processes.values())
        assert password_of("") not in cluster.service_logs()
