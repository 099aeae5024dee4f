"""A Jupyter server on any node."""

import re
import secrets
import time
from ipaddress import IPv4Address, IPv6Address, ip_address

from slicewise import Client
from slicewise.client.submission import JobOptions
from slicewise.errors import BadInput
from slicewise_cli.jobs.interactive import jupyter
from slicewise_cli.jobs.interactive.holding import Holding, carrying, holding
from slicewise_cli.jobs.submitting.sending import exit_status
from slicewise_cli.output import tell

_READY = re.compile(rf"^{jupyter.READY} (\w[\w.-]*) ([0-9]{{1,5}})$", re.MULTILINE | re.ASCII)


def run_notebook(client: Client, command: list[str], options: JobOptions, bind: str, detach: bool) -> int:
    """Gives the exit status."""
    try:
        address = ip_address(bind)
    except ValueError:
        raise BadInput(f"--bind {bind[:60]!r} is no IP address; write one such as 0.0.0.0") from None
    token = secrets.token_hex(24)
    job = carrying("notebook", jupyter, "python3", command, options, f"{token} {address}")
    with holding(client, *job) as held:
        if not (ready := held.until(lambda patience_s: _ready(held, patience_s))):
            raise held.failure()
        held.tell_place()
        _print_directions(ready[1], int(ready[2]), address, token)
        held.is_let_go = detach
        if detach:
            tell(f"It runs until its time limit, or `slicewise cancel {held.job.id}`.")
            return 0
        tell("Ctrl-C ends it.")
        held.job = client.wait(held.job)
    tell(f"{held.job.id} {held.job.state}: {held.job.reason}")
    return exit_status(held.job)


def _ready(held: Holding, patience_s: float) -> re.Match[str] | None:
    time.sleep(patience_s)
    return _READY.search(held.output()) if held.job.state == "running" else None


def _print_directions(host: str, port: int, address: IPv4Address | IPv6Address, token: str) -> None:
    literal = f"[{address}]" if address.version == 6 else str(address)
    print(f"host    {host}\nport    {port}")
    if address.is_loopback:
        print(f"tunnel  ssh -N -L {port}:{literal}:{port} {host}")
    print(f"url     http://{host if address.is_unspecified else literal}:{port}/?token={token}", flush=True)
    if not address.is_loopback:
        tell("The token and the notebooks cross the network unencrypted; without --bind they go through ssh.")
