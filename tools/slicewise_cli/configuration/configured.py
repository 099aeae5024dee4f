"""Gives every command its settings, and every service the options that they share."""

import math
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from slicewise.errors import BadInput
from slicewise_cli import service_options
from slicewise_cli.configuration.declaring import options_of

if TYPE_CHECKING:
    from slicewise_cli.configuration.setting_values import Given, Values

CONFIG_HELP = "The TOML file of settings. Default: $SLICEWISE_CONFIG, yours, or /etc's."


def equip(app: typer.Typer, *, are_services: bool = False) -> None:
    for command in app.registered_commands:
        is_dev = command.callback and command.callback.__name__ == "dev"
        command.cls = _Service if are_services or is_dev else _Configured
    for group in app.registered_groups:
        if group.typer_instance:
            equip(group.typer_instance, are_services=group.name == "serve")


def _load(context: typer.Context, path: str | None) -> None:
    """It is eager, so it runs before the other options look for their defaults, yet after --help."""
    from slicewise import settings_file
    from slicewise_cli.configuration import applying

    if path := path or context.find_root().params.get("config"):
        os.environ[settings_file.VARIABLE] = str(Path(path).absolute())
    values = applying.read_values(context)
    name = context.command.name
    # `doctor` examines the node as its agent is set up.
    section = name if isinstance(context.command, _Service) else "agent" if name == "doctor" else None
    found = applying.for_command(context, values, section)
    context.meta["settings"] = values, found
    context.default_map = {parameter: given.value for parameter, given in found.items()}


def _config_option(
    settings_path: Annotated[
        str | None, typer.Option("--config", metavar="FILE", is_eager=True, callback=_load, help=CONFIG_HELP)
    ] = None,
) -> None: ...


def _check_values(context: typer.Context) -> None:
    """No command can use these: JSON has no such numbers or text."""
    for parameter in context.command.params:
        given, name = context.params.get(parameter.name or ""), parameter.opts[0]
        for value in given if isinstance(given, list | tuple) else [given]:
            if isinstance(value, float) and not math.isfinite(value):
                raise BadInput(f"{name} is {value}; give a finite number")
            if re.search("[\ud800-\udfff]", str(value)):
                raise BadInput(f"{name} has bytes that are not UTF-8; remove them, or rename the file")


class _Configured(TyperCommand):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params += options_of(_config_option)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            from slicewise_cli.configuration import completion

            completion.equip(self)
        try:
            return super().parse_args(ctx, args)
        except typer.BadParameter as error:
            name = error.param and error.param.name
            if name and (source := ctx.get_parameter_source(name)) and source.name == "DEFAULT_MAP":
                error.param_hint = ctx.meta["settings"][1][name].where
            raise

    def invoke(self, ctx: Any) -> Any:
        from slicewise_cli.configuration import applying

        _check_values(ctx.find_root())
        _check_values(ctx)
        values, found = ctx.meta["settings"]
        del ctx.params["settings_path"]
        if self.name == "demo":
            applying.keep_only_kafka_login(values)
        elif "bus" in ctx.params and not ctx.params["bus"]:
            applying.check_bus(values)
        used: list[Given] = [*applying.settle(ctx, found).values(), *applying.connection_in_file(values)]
        with applying.naming_origins(used):
            return self._run(ctx, values)

    def _run(self, ctx: Any, values: "Values") -> Any:
        for warning in values.stray_variables():
            print(f"slicewise: {warning}", file=sys.stderr)
        return super().invoke(ctx)


class _Service(_Configured):
    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self.params += options_of(service_options.watching)

    def _run(self, ctx: Any, values: "Values") -> Any:
        from slicewise_cli.serving import hosting

        shared = {option.name: ctx.params.pop(option.name) for option in options_of(service_options.watching)}
        with hosting.watched(service_options.watching(**shared)):
            for warning in values.file_warnings():
                print(f"slicewise: {warning}", file=sys.stderr)
            return super()._run(ctx, values)
