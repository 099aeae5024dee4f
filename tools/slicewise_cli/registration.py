"""Makes a function a command, with its settings, its completion, and what every service has."""

import inspect
import math
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import typer

from slicewise.errors import BadInput
from slicewise_cli import option_groups
from slicewise_cli.configuration import completion
from slicewise_cli.options import ConfigOption
from slicewise_cli.output import tell
from slicewise_cli.serving.monitoring_options import MonitoringOptions


def register(
    app: typer.Typer,
    function: Callable[..., None],
    name: str = "",
    *,
    sections: tuple[str, ...] = (),
    is_service: bool = False,
    runs_a_program: bool = False,
) -> None:
    """`sections` of the settings give its options' defaults. With `runs_a_program`, whatever follows the
    program's name belongs to the job.
    """

    def command(context: typer.Context, config: ConfigOption = None, **given: Any) -> None:
        from slicewise_cli.configuration import applying

        _check_values(context.find_root())
        _check_values(context)
        values = applying.load(context, config)
        with applying.applied(values, sections, context, given), ExitStack() as stack:
            if is_service:
                from slicewise_cli.serving import hosting

                stack.enter_context(hosting.monitored(option_groups.call(MonitoringOptions, given)))
            for warning in (*(values.file_warnings() if is_service else ()), *values.unknown_variables()):
                tell(f"slicewise: {warning}")
            option_groups.call(function, given | {"context": context})

    options = option_groups.options_of(function) | option_groups.options_of(command)
    options |= option_groups.options_of(MonitoringOptions) if is_service else {}
    del options["given"]
    completion.add_to(options.values())
    # Typer reads a command's options from these.
    vars(command)["__signature__"] = inspect.Signature(list(options.values()))
    command.__annotations__ = {name: option.annotation for name, option in options.items()}
    app.command(
        name or function.__name__.replace("_", "-"),
        help=function.__doc__,
        context_settings={"allow_interspersed_args": not runs_a_program},
    )(command)


def _check_values(context: Any) -> None:
    """No command can use these: JSON has no such numbers or text."""
    for parameter in context.command.params:
        given, name = context.params.get(parameter.name or ""), parameter.opts[0]
        for value in given if isinstance(given, list | tuple) else [given]:
            if isinstance(value, float) and not math.isfinite(value):
                raise BadInput(f"{name} is {value}; give a finite number")
            if re.search("[\ud800-\udfff]", str(value)):
                raise BadInput(f"{name} has bytes that are not UTF-8; remove them, or rename the file")
