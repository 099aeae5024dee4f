"""Hands the settings to one command, as the defaults of its options."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import typer

from slicewise import settings_file
from slicewise.errors import BadInput
from slicewise_cli.configuration.setting_values import Given, Values
from slicewise_cli.configuration.settings import SHARED, Setting, every_setting

_RIVALS = ("gpus", "emulate")
"""An agent takes only one of these."""


def read_values(context: typer.Context) -> Values:
    return Values(every_setting(context.find_root().command), settings_file.load(), os.environ)


def for_command(context: typer.Context, values: Values, section: str | None) -> dict[str, Given]:
    """By parameter. `section` is None for a command that runs no service."""
    options = {option.name: option for option in context.command.params}
    found: dict[str, Given] = {}
    for setting in values.settings:
        option = options.get(setting.parameter)
        if option and _reaches(setting, option, section) and (given := values.of(setting)):
            # Such as `acls`, which takes several pools.
            is_one_of_many = option.multiple and setting.kind != "list"
            found.setdefault(
                setting.parameter, replace(given, value=[given.value]) if is_one_of_many else given
            )
    return found


def _reaches(setting: Setting, option: Any, section: str | None) -> bool:
    if not setting.section:
        return option.envvar in setting.variables
    return setting.section == section or (section == "dev" and setting.key not in SHARED)


def settle(context: typer.Context, found: dict[str, Given]) -> dict[str, Given]:
    """Once the flags are parsed: drops what they beat, and gives what is in force."""
    flagged = {
        name
        for name in context.params
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE"
    }
    used = {name: given for name, given in found.items() if name not in flagged}
    ranks = {
        name: 2 if name in flagged else used[name].is_variable
        for name in _RIVALS
        if name in {*flagged, *used}
    }
    for name, rank in ranks.items():
        if rank < max(ranks.values()):
            context.params[name] = None
            del used[name]
    if context.command.name == "dev" and "state" in used and "bus" not in flagged:
        from slicewise.bus import resolve_address

        # `dev --state` moves the bus too. The agent's setting must not, or no client would find it.
        context.params["bus"] = resolve_address(None)
    return used


@contextmanager
def naming_origins(used: Iterable[Given]) -> Iterator[None]:
    """Errors speak of flags and variables. Where the value came from elsewhere, this adds from where."""
    try:
        yield
    except BadInput as error:
        message = str(error)
        if not (meant := [given for given in used if _speaks_of(message, given)]):
            raise
        origins = "; ".join(f"{given.setting.name} comes from {given.origin}" for given in meant)
        raise BadInput(f"{message} ({origins})") from None


def _speaks_of(message: str, given: Given) -> bool:
    if given.origin in message:
        return False
    names = filter(None, (given.setting.flag, *given.setting.variables))
    if any(re.search(rf"{name}(?![\w-])", message) for name in names):
        return True
    # Otherwise by what it quotes first, which may be a part, such as a GPU's model.
    quoted = re.search("'([^']{2,})'", message)
    return bool(quoted and given.setting.parameter and quoted[1] in str(given.value))


def connection_in_file(values: Values) -> list[Given]:
    """The library reads these by itself, and names their variables in its errors."""
    ours = (each for each in values.settings if not each.parameter and each.variables[0] not in os.environ)
    return [given for each in ours if (given := values.of(each))]


def check_bus(values: Values) -> None:
    if ("", "bus") in values.file.values and not os.environ.get("SLICEWISE_BUS"):
        from slicewise.bus import is_kafka
        from slicewise.bus.kafka_address import KafkaAddress
        from slicewise.client.address import client_address

        try:
            if is_kafka(address := client_address(None)):
                KafkaAddress.parse(address)
        except BadInput as error:
            raise BadInput(f"{values.file.origin('', 'bus')}: {error}") from None


def keep_only_kafka_login(values: Values) -> None:
    """For the demo, which must not take on the real services' settings, nor go to their bus unasked."""
    os.environ.update({name: text for name, text in settings_file.environment().items() if "_KAFKA_" in name})
    os.environ[settings_file.VARIABLE] = os.devnull
    for setting in values.settings:
        if setting.parameter and setting.key != "bus":
            for name in setting.variables:
                os.environ.pop(name, None)
