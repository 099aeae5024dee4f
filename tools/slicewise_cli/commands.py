"""Every command, in the order of `slicewise --help`."""

from collections.abc import Callable

import typer

from slicewise_cli.configuration import config, login
from slicewise_cli.jobs import changes, run, submit
from slicewise_cli.jobs import status as jobs
from slicewise_cli.offline import compare, estimate, forecast, paging, replay, simulate
from slicewise_cli.operators import accounts, acls, cluster, doctor, drain, preload, profile, quota, top
from slicewise_cli.serving import dev, serve

_COMMANDS: list[Callable[..., None]] = [
    *(dev.demo, dev.dev, login.login, login.logout),
    *(submit.submit, run.run, jobs.status, jobs.logs, jobs.explain, jobs.cancel),
    *(changes.hold, changes.release, changes.reprioritise),
    *(top.top, cluster.nodes, cluster.workloads, cluster.tenants),
    *(estimate.estimate, forecast.forecast, simulate.simulate, compare.compare, paging.paging),
    *(replay.record, replay.replay),
    *(doctor.doctor, config.config, drain.drain, drain.resume, quota.quota, profile.profile),
    *(cluster.rejected, acls.acls, preload.build_preload),
]
_RUN_A_PROGRAM = (submit.submit, run.run)
"""Whatever follows the program's name belongs to the job."""


def register(app: typer.Typer) -> None:
    for command in _COMMANDS:
        app.command(context_settings={"allow_interspersed_args": command not in _RUN_A_PROGRAM})(command)
    app.add_typer(accounts.tenant, name="tenant")
    app.add_typer(serve.services, name="serve")
