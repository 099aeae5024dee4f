"""Every command, in the order of `slicewise --help`.

That imports them all, and must stay quick. So each imports the library and the services only when it runs.
"""

from collections.abc import Callable
from functools import partial

import typer

from slicewise_cli.configuration import config, login
from slicewise_cli.jobs import changes, run, status, submit
from slicewise_cli.offline import compare, estimate, forecast, paging, replay, simulate
from slicewise_cli.operators import accounts, acls, cluster, doctor, drain, preload, profile, quota, top
from slicewise_cli.registration import register
from slicewise_cli.serving import dev, serve


def add_to(app: typer.Typer) -> None:
    command: Callable[..., None]
    add = partial(register, app)
    add(dev.demo)
    add(dev.dev, sections=("dev", "placement", "agent", "gateway"), is_service=True)
    add(login.login)
    add(login.logout)
    add(submit.submit, runs_a_program=True)
    add(run.run, runs_a_program=True)
    for command in (
        *(status.status, status.logs, status.explain),
        *(changes.cancel, changes.hold, changes.release, changes.reprioritise),
        *(top.top, cluster.nodes, cluster.workloads, cluster.tenants),
        *(estimate.estimate, forecast.forecast, simulate.simulate, compare.compare, paging.paging),
        *(replay.record, replay.replay),
    ):
        add(command)
    # It examines the node as its agent is set up.
    add(doctor.doctor, sections=("agent",))
    for command in (
        *(config.config, drain.drain, drain.resume, quota.quota, profile.profile),
        *(cluster.rejected, acls.acls, preload.build_preload),
    ):
        add(command)

    tenant = _group(app, "tenant", "Add tenants, and manage their tokens.")
    for name, command in accounts.COMMANDS.items():
        register(tenant, command, name)

    services = _group(app, "serve", "Run one service in this process.")
    for command in (serve.admission, serve.placement, serve.predictor, serve.agent, serve.gateway):
        register(services, command, sections=(command.__name__,), is_service=True)


def _group(app: typer.Typer, name: str, summary: str) -> typer.Typer:
    app.add_typer(group := typer.Typer(no_args_is_help=True, rich_markup_mode=None, help=summary), name=name)
    return group
