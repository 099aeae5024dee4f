"""Gathers the commands, and turns errors into one message and an exit status."""

import io
import os
import sys
from typing import Annotated

import typer

from slicewise import __version__
from slicewise.errors import BadInput, SlicewiseError
from slicewise_cli import commands
from slicewise_cli.options import BusOption, ConfigOption

app = typer.Typer(
    no_args_is_help=True,
    rich_markup_mode=None,
    # Its tracebacks print local variables, which can hold a job's environment.
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"slicewise {__version__}")
        raise typer.Exit


@app.callback()
def _common(
    bus: BusOption = None,
    config: ConfigOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Schedule jobs on shared NVIDIA GPUs, in MIG slices of the right size."""
    if bus:
        os.environ["SLICEWISE_BUS"] = bus


commands.add_to(app)


def main() -> None:
    # Under the C locale, a name with an accent would end the command.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding == "ascii":
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app(prog_name="slicewise")
    except SlicewiseError as error:
        print(f"slicewise: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, BadInput) else 1)
