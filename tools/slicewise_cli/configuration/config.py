"""`slicewise config`"""

import os
from typing import TYPE_CHECKING, Any

import typer

from slicewise_cli.options import BusOption, JsonOption

if TYPE_CHECKING:
    from slicewise_cli.configuration.setting_values import Values
    from slicewise_cli.configuration.settings import Setting

_HIDDEN = "(hidden)"


def config(context: typer.Context, bus: BusOption = None, as_json: JsonOption = False) -> None:
    """Check the settings, and show each with where it comes from."""
    from slicewise_cli.configuration.applying import read_values
    from slicewise_cli.configuration.settings import SHARED
    from slicewise_cli.output import print_json, print_table, tell

    values = read_values(context)
    _check(values)
    for warning in values.file_warnings():
        tell(f"slicewise: {warning}")
    rows = [
        _row(setting, values, bus or context.find_root().params["bus"])
        for setting in values.settings
        # A service's share of the common ones is no news, unless it differs.
        if not (setting.section and setting.key in SHARED) or _is_own(setting, values)
    ]
    if as_json:
        print_json({"file": values.file.path and str(values.file.path), "settings": rows})
        return
    tell(f"File: {values.file.path or 'none'}")
    print_table([("SETTING", "VALUE", "FROM"), *((r["name"], _shown(r["value"]), r["source"]) for r in rows)])


def _check(values: "Values") -> None:
    """All that can be told without opening a GPU, a port or the bus."""
    from slicewise.bus.kafka_security import Security
    from slicewise_cli import pools, service_options
    from slicewise_cli.configuration.applying import naming_origins
    from slicewise_cli.configuration.settings import SHARED

    Security.from_environment()
    for section in dict.fromkeys(setting.section for setting in values.settings if setting.parameter):
        ours = [each for each in values.settings if each.section == section or each.key == "pool"]
        given = {each.parameter: found for each in ours if (found := values.of(each))}
        options = {each.parameter: each.default for each in ours} | {
            name: g.value for name, g in given.items()
        }
        with naming_origins(given.values()):
            service_options.watching(**{key: str(options[key]) for key in SHARED})
            if section == "placement":
                pools.from_options(options)


def _is_own(setting: "Setting", values: "Values") -> bool:
    given = values.of(setting)
    return given is not None and given.setting == setting


def _row(setting: "Setting", values: "Values", bus_flag: str | None) -> dict[str, Any]:
    from slicewise import settings_file
    from slicewise.bus import is_gateway
    from slicewise.client.address import client_address

    given = values.of(setting)
    # The variable for a password beats the file's password_file, and so on.
    if given and not setting.parameter and setting.variables[0] not in settings_file.environment():
        given = None
    value, source = (given.value, given.origin) if given else (setting.default, "default")
    if setting.key == "bus":
        value = client_address(bus_flag)
        source = "--bus" if bus_flag else "slicewise login" if is_gateway(value) and not given else source
    elif value and (setting.is_secret or _is_misplaced_secret(setting, str(value))):
        value = _HIDDEN
    return {"name": setting.name, "value": value, "source": source, "variable": setting.variables[0]}


def _is_misplaced_secret(setting: "Setting", value: str) -> bool:
    """A file that is not there may be the secret itself, put in the wrong setting."""
    return setting.key in ("token_file", "password_file", "key_file") and not os.access(value, os.F_OK)


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return ",".join(value) if isinstance(value, list) else "-" if value in (None, "") else str(value)
