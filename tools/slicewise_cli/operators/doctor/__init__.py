"""`slicewise doctor`"""

from typing import Annotated

import typer

from slicewise_cli.options import BusOption, JsonOption, PoolOption
from slicewise_cli.serving.agent_options import Emulate, Gpus, Mps, RuntimeName, State, SwitchMig


def doctor(
    gpus: Gpus = None,
    emulate: Emulate = None,
    node: Annotated[
        str | None, typer.Option(envvar="SLICEWISE_NODE", help="Default: the host's name.")
    ] = None,
    switch_mig: SwitchMig = False,
    mps: Mps = False,
    runtime: RuntimeName = None,
    state: State = None,
    pool: PoolOption = None,
    bus: BusOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check this machine and its bus, and say how to mend each fault. It changes nothing.

    On a node, run it as the agent's user, with the agent's flags. The exit status is 1 after a failure.
    """
    from slicewise_cli.operators.doctor.examination import Patient, examine
    from slicewise_cli.operators.doctor.findings import print_findings
    from slicewise_cli.output import print_json

    findings = examine(Patient(gpus, emulate, node, switch_mig, mps, runtime, state, pool, bus))
    if as_json:
        print_json(findings)
    else:
        print_findings(findings)
    if any(finding.status == "failure" for finding in findings):
        raise typer.Exit(1)
