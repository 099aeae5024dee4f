"""What the file and the variables give each setting, checked, and with where it came from."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from slicewise import settings_file
from slicewise.errors import BadInput, suggest
from slicewise.settings_file import SettingsFile
from slicewise_cli.configuration.settings import SHARED, Kind, Setting

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_WANTED: dict[Kind, str] = {
    "text": "text",
    "path": "a path",
    "switch": "true or false",
    "whole number": "a whole number",
    "number": "a number",
    "list": "a list of texts",
}
_OF_JOBS = re.compile(
    "SLICEWISE_(JOB_ID|ATTEMPT|EMULATED|FIRST_RANK|LAUNCH|OVERFLOW_MIB|REPORT_FILE|SCRIPT|STDIN"
    "|ARRAY_.*|PRELOAD.*|RUN_.*|SLICE_.*)"
)
_OF_KUBERNETES = re.compile(r".*_(SERVICE_HOST|SERVICE_PORT.*|PORT(_[0-9]+_(TCP|UDP|SCTP).*)?)")
"""What it gives every pod for each service whose name starts with `slicewise`."""


@dataclass(frozen=True)
class Given:
    setting: Setting
    value: object = field(repr=False)
    origin: str
    is_variable: bool

    @property
    def where(self) -> str:
        return f"{self.setting.name} ({self.origin})"


class Values:
    """The whole file is checked at once. A variable is checked only by a command that uses it."""

    def __init__(self, settings: Sequence[Setting], file: SettingsFile, variables: Mapping[str, str]) -> None:
        self.settings, self.file, self._variables = settings, file, variables
        self._by_name = {setting.name: setting for setting in settings}
        self._in_file: dict[str, Given] = {}
        for (section, key), value in file.values.items():
            setting, origin = self._known(section, key), file.origin(section, key)
            if setting.name in self._in_file:
                raise BadInput(f"{origin}: {setting.name} is set twice; keep one")
            self._in_file[setting.name] = Given(
                setting, _from_file(setting, value, origin, file), origin, False
            )

    def of(self, setting: Setting) -> Given | None:
        """Variables come before the file, and in each a service's own before the one for all."""
        names = [setting, self._by_name[setting.key]] if setting.key in SHARED else [setting]
        for each in names:
            for name in each.variables:
                if text := self._variables.get(name):
                    return Given(each, _from_variable(each, text, name), name, True)
        return next((self._in_file[each.name] for each in names if each.name in self._in_file), None)

    def stray_variables(self) -> Iterator[str]:
        """Warnings. Such a variable may be a user's own, and inside a job very likely is."""
        if "SLICEWISE_JOB_ID" in self._variables:
            return
        known = {settings_file.VARIABLE, *(name for each in self.settings for name in each.variables)}
        for name in sorted(self._variables):
            if name.startswith("SLICEWISE_") and name not in known and not _is_foreign(name):
                endings = [each.removeprefix("SLICEWISE_") for each in known]
                nearest = _nearest(name.removeprefix("SLICEWISE_"), endings)
                fix = f"did you mean SLICEWISE_{nearest}?" if nearest else "`slicewise config` lists them"
                yield f"{name[:80]} is no setting, and is ignored; {fix}"

    def file_warnings(self) -> Iterator[str]:
        """For operators. A user can do nothing about the system's file, and is not told."""
        yield from self.file.skipped
        secrets = [name for name, given in self._in_file.items() if given.setting.is_secret]
        if secrets and self.file.is_public:
            yield f"{self.file.path} holds {secrets[0]}, and every user can read it; run chmod o-r on it"

    def _known(self, section: str, key: str) -> Setting:
        ours = {setting.key: setting for setting in self.settings if setting.section == section}
        if not ours:
            sections = {setting.section for setting in self.settings} - {""}
            fix = (
                f"write {section} = ... at the top"
                if section in self._by_name
                else suggest(section, sections)
            )
            raise BadInput(f"{self.file.origin(section, '')}: unknown section {section[:60]!r}; {fix}")
        # `labels` as well as `label`.
        if found := ours.get(key) or next((s for s in ours.values() if key and s.parameter == key), None):
            return found
        homes = [setting.section for setting in self.settings if setting.key == key]
        fix = f"it belongs {_place(homes[0])}" if homes else suggest(key, ours)
        raise BadInput(
            f"{self.file.origin(section, key)}: unknown setting {key[:60]!r} {_place(section)}; {fix}"
        )


def _place(section: str) -> str:
    return f"under [{section}]" if section else "at the top"


def _is_foreign(name: str) -> bool:
    return bool(_OF_JOBS.fullmatch(name) or _OF_KUBERNETES.fullmatch(name))


def _nearest(word: str, known: list[str]) -> str | None:
    """First one that lacks only its section."""
    whole = sorted(each for each in known if each.endswith(f"_{word}"))
    return next(iter(whole or get_close_matches(word[:100], known, n=1, cutoff=0.75)), None)


def _from_file(setting: Setting, value: object, origin: str, file: SettingsFile) -> object:
    match setting.kind, value:
        case "switch", bool():
            return value
        case "whole number", int() if not isinstance(value, bool):
            return value
        case "number", int() | float() if _is_scalar(value) and abs(value) < 1e300:
            return value
        case "path", str() if "\0" not in value:
            return file.beside(value) if value else None
        case "text", _ if _is_scalar(value):
            return str(value)
        case "text", list() if setting.section not in ("", "kafka") and all(map(_is_scalar, value)):
            return ",".join(map(str, value))
        case "list", dict() if all(map(_is_scalar, value.values())):
            return [f"{key}={item}" for key, item in value.items()]
        case "list", list() if all(map(_is_scalar, value)):
            return list(map(str, value))
        case "list", str():
            return [value]
    quotes = "in" if setting.kind in ("text", "path", "list") else "without"
    raise BadInput(f"{origin}: {setting.name} must be {_WANTED[setting.kind]}, {quotes} quotes")


def _is_scalar(value: object) -> bool:
    return "\0" not in value if isinstance(value, str) else type(value) in (int, float)


def _from_variable(setting: Setting, text: str, name: str) -> object:
    try:
        match setting.kind:
            case "switch":
                return _TRUTH[text.strip().lower()]
            case "whole number":
                return int(text)
            case "number" if math.isfinite(float(text)):
                return float(text)
            case "list":
                return [item.strip() for item in text.split(",") if item.strip()]
            case "path":
                return os.path.expanduser(text)  # noqa: PTH111
            case "text":
                return text
    except (KeyError, ValueError):
        pass
    raise BadInput(f"{name} is {text[:60]!r}, but must be {_WANTED[setting.kind]}")
