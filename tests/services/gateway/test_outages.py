"""Several gateways on one bus, a bus that fails, and a gateway that restarts."""

import json
import socket
from contextlib import ExitStack

from slicewise import Client, Unavailable
from slicewise.bus.embedded.database import Database
from slicewise.bus.protocol import Message
from tests.e2e.cluster import eventually
from tests.services.gateway.served import events_in, serving, up_to
from tests.services.gateway.test_streams import chunk
from tests.tools.cli.views import job


def test_two_gateways_on_kafka_agree(kafka_address, impatient):
    with serving(kafka_address) as one, serving(kafka_address) as other:
        admin = one.http(one.token("admin", operator=True))
        token = admin.post("/v1/accounts", json={"name": "ada", "user": "only-on-nodes"}).json()["token"]
        assert one.http(token).post("/v1/jobs", json={"id": "a", "command": ["x"]}).status_code == 201
        ada = other.http(token)
        assert eventually(lambda: ada.get("/v1/jobs/a").json().get("state")) == "queued"
        with ada.stream("GET", "/v1/events/jobs") as response:
            up_to(events := events_in(response), "synced")
            one.publish(job("a", "running", tenant="ada"))
            assert up_to(events, "job")[0] == [("job", "a")]
            admin.delete("/v1/accounts/ada")
            assert json.loads(up_to(events, "error")[1].data)["status"] == 401


def test_it_answers_503_while_the_bus_is_out_and_then_catches_up(gateway, monkeypatch):
    monkeypatch.setenv("SLICEWISE_TOKEN", token := gateway.token("default"))
    gateway.publish(job("a", "running"), job("expires", "failed"))
    http, bus = gateway.http(token), gateway.context.bus

    def fail(*_):
        raise Unavailable("the disk is gone")

    with Client(gateway.url) as client:
        assert next(states := client.watch("a")).state == "running"
        with monkeypatch.context() as outage:
            outage.setattr(Database, "fetch", fail)
            gateway.run(
                bus.send(
                    [Message.of(job("a", "succeeded")), Message("jobs", "default/default/expires", None)]
                )
            )
            eventually(lambda: http.get("/v1/jobs").status_code == 503)
        assert next(states).state == "succeeded"
        assert [found.id for found in client.jobs()] == ["a"]


def test_a_client_follows_logs_across_a_restart_of_the_gateway(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as first:
        gateway = first.enter_context(serving(str(tmp_path), listeners=[listener]))
        monkeypatch.setenv("SLICEWISE_TOKEN", gateway.token("default"))
        gateway.publish(job("a", "running"), chunk(0, "one"))
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
            assert next(chunks := client.logs("a", follow=True)).text == "one"
            first.close()
            with serving(str(tmp_path), listeners=[listener]) as gateway:
                gateway.publish(chunk(3, "two"), job("a", "succeeded"))
                assert [found.text for found in chunks] == ["two"]
