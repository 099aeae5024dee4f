import os
import subprocess

import pytest

from slicewise import Client
from slicewise.events.accounts import Account
from tests.e2e.cluster import SLICEWISE, eventually
from tests.tools.cli.views import TOKEN, node

CREDENTIALS = {"SLICEWISE_KAFKA_PASSWORD": "a", "SLICEWISE_TOKEN": TOKEN, "SLICEWISE_TOKEN_FILE": "c"}
WATCHED = {*CREDENTIALS, "PATH", "LD_LIBRARY_PATH", "DATA_PATH"}


@pytest.fixture(autouse=True)
def environment(bus, monkeypatch):
    for name, value in (CREDENTIALS | {"LD_LIBRARY_PATH": "/opt/lib", "DATA_PATH": "/data"}).items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("arguments", "sent"),
    [
        ([], {"PATH", "LD_LIBRARY_PATH", "DATA_PATH"}),
        (["--export", "ALL,SLICEWISE_TOKEN"], {"PATH", "LD_LIBRARY_PATH", "DATA_PATH", "SLICEWISE_TOKEN"}),
        (["--image", "ubuntu"], set()),
        (["--image", "ubuntu", "--export", "ALL"], {"DATA_PATH"}),
        (["--image", "ubuntu", "--export", "PATH"], {"PATH"}),
    ],
)
def test_credentials_and_a_hosts_paths_travel_only_where_they_should(bus, arguments, sent):
    bus.cli("submit", *arguments, "--", "true")
    [request] = bus.requests()
    assert WATCHED & set(request.env) == sent
    assert request.image == ("ubuntu" if "--image" in arguments else None)


def test_the_client_has_the_same_defaults(bus):
    with Client(bus.address) as client:
        client.submit(["true"], id="plain")
        client.submit(["true"], id="contained", image="ubuntu")
    sent = {request.id: WATCHED & set(request.env) for request in bus.requests()}
    assert sent == {"plain": {"PATH", "LD_LIBRARY_PATH", "DATA_PATH"}, "contained": set()}


def test_none_of_an_operators_environment_goes_to_another_tenant_unless_named(bus, tmp_path, monkeypatch):
    (tmp_path / "j.yaml").write_text("{command: a, tenant: lab, export: ALL, env: {SEED: 1}}")
    (tmp_path / "j.sbatch").write_text("#!/bin/sh\n#SBATCH --export=ALL,SEED=1\ntrue\n")
    bus.publish(Account(name="lab", user="2002"))
    assert "--export" in bus.cli("submit", "--tenant", "lab", "--", "true").err
    bus.cli("submit", "--tenant", "unknown", "--", "true")
    bus.cli("submit", "--file", tmp_path / "j.yaml")
    with Client(bus.address, tenant="lab") as client:
        client.submit(["true"])
    monkeypatch.setenv("SLICEWISE_TENANT", "lab")
    bus.cli("submit", "--file", tmp_path / "j.sbatch")
    bus.cli("submit", "--export", "DATA_PATH", "--", "true")
    sent = sorted(sorted({*WATCHED, "SEED"} & set(request.env)) for request in bus.requests())
    assert sent == [[], [], [], ["DATA_PATH"], ["SEED"], ["SEED"]]


def test_a_user_who_names_their_own_tenant_sends_their_environment(bus, monkeypatch):
    if bus.gateway:
        monkeypatch.setenv("SLICEWISE_TOKEN", bus.gateway.token("lab", user="2002"))
    else:
        bus.publish(Account(name="lab", user=str(os.getuid())))
    bus.cli("submit", "--tenant", "lab", "--", "true")
    with Client(bus.address, tenant="lab") as client:
        client.submit(["true"])
    assert [request.env["DATA_PATH"] for request in bus.requests()] == ["/data", "/data"]


def test_nor_does_run_send_it_to_another_tenant(bus):
    bus.publish(node("n"))
    with subprocess.Popen([*SLICEWISE, "run", "--bus", bus.address, "--tenant", "lab", "--notebook"]) as run:
        try:
            assert not WATCHED & set(eventually(bus.requests)[0].env)
        finally:
            run.kill()
