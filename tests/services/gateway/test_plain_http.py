"""A token crosses a network in clear only if someone has said so."""

import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from slicewise import BadInput, Client, Unavailable
from slicewise.identity import logins
from slicewise_cli.serving import gateway_setup
from slicewise_cli.serving.gateway_options import GatewayOptions
from slicewise_gateway.settings import GatewaySettings
from tests.services.gateway.served import serving

HOST = "gpus.test"


@pytest.fixture
def looked_up(monkeypatch):
    """Every name leads to this machine. It gives those that were asked for."""
    names, resolve = [], socket.getaddrinfo

    def here(host, *arguments, **options):
        names.append(host)
        return resolve("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", here)
    return names


@pytest.fixture
def remote(tmp_path, looked_up):
    with serving(str(tmp_path / "bus"), GatewaySettings(frozenset({HOST}))) as gateway:
        yield gateway.url.replace("127.0.0.1", HOST), gateway.token("ada")


def test_no_client_connects_unasked(remote, looked_up, cli, monkeypatch):
    url, token = remote
    logins.store(logins.Logins(current=url, gateways={url: logins.Login(token)}))
    monkeypatch.setenv("SLICEWISE_ALLOW_PLAIN_HTTP", "false")
    for use in (
        lambda: cli("login", url, stdin=token.encode()),
        lambda: cli("status"),
        lambda: Client().jobs(),
    ):
        with pytest.raises(BadInput, match="--allow-plain-http"):
            use()
    assert looked_up == []


def test_a_login_allows_it_for_one_address_and_the_variable_for_any(remote, cli, monkeypatch):
    url, token = remote
    cli("login", url, "--allow-plain-http", stdin=token.encode())
    assert cli("status", "--json").out == "[]\n"
    monkeypatch.setenv("SLICEWISE_TOKEN", token)
    with pytest.raises(BadInput, match="--allow-plain-http"):
        cli("status", "--bus", url.replace(HOST, f"other.{HOST}"))
    cli("logout")
    monkeypatch.setenv("SLICEWISE_ALLOW_PLAIN_HTTP", "1")
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.getsockname()[1]}")
        assert cli("status", "--json", "--bus", url).out == "[]\n"


def test_a_redirect_is_not_followed(remote, looked_up, cli):
    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(307)
            self.send_header("Location", remote[0] + self.path)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(Unavailable, match="not a slicewise gateway"):
            cli("login", f"http://127.0.0.1:{server.server_port}", stdin=remote[1].encode())
    assert HOST not in str(looked_up)


@pytest.mark.parametrize("listen", ["0.0.0.0:0", "[::]:0", f"{HOST}:0"])
def test_a_gateway_does_not_listen_beyond_loopback_unasked(listen, monkeypatch):
    bound, on_loopback = [], gateway_setup.listeners.tcp

    def tcp(*address, **_):
        bound.append(address)
        return on_loopback("127.0.0.1", 0)

    monkeypatch.setattr(gateway_setup.listeners, "tcp", tcp)
    with pytest.raises(BadInput, match="--allow-plain-http"), gateway_setup.bound(GatewayOptions(listen)):
        pass
    assert not bound
    with gateway_setup.bound(GatewayOptions(listen, allow_plain_http=True)):
        assert bound
