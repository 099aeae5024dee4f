"""`slicewise serve gateway`"""

from pathlib import Path
from typing import Annotated

import typer

from slicewise_cli.options import BusOption

Listen = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="For the API and dashboard. Default: 127.0.0.1:7600.")
]
TlsCert = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Serve HTTPS with this certificate, in PEM.")
]
TlsKey = Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's key.")]
AllowPlainHttp = Annotated[
    bool,
    typer.Option(
        "--allow-plain-http", help="Listen beyond loopback without TLS, as behind a proxy that has it."
    ),
]
AllowedHosts = Annotated[
    list[str] | None,
    typer.Option(
        "--allow-host", metavar="NAME", help="A DNS name by which the gateway is reached. Repeatable."
    ),
]
LocalUsers = Annotated[
    bool,
    typer.Option("--local-users", help="Let this machine's users in without tokens, by a socket in /run."),
]
Socket = Annotated[
    Path | None, typer.Option("--socket", metavar="PATH", help="The same, with the socket here.")
]


def gateway(
    context: typer.Context,
    listen: Listen = None,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
    allow_plain_http: AllowPlainHttp = False,
    allowed_hosts: AllowedHosts = None,
    local_users: LocalUsers = False,
    socket_path: Socket = None,
    bus: BusOption = None,
) -> None:
    """Serve the HTTP API and the dashboard, to tenants with tokens. Any number may run."""
    from slicewise.bus import resolve_address
    from slicewise_cli.serving import gateway_setup, hosting

    address = resolve_address(bus)
    with gateway_setup.bound(context.params) as found:
        hosting.serve(address, [found.service()])
