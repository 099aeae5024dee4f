"""Reading a Hugging Face config.json, and values from it that nobody has checked."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from reprlib import repr as shown
from typing import Any

from slicewise.errors import BadInput
from slicewise.estimate.run import MAX_CONFIG_BYTES
from slicewise.files.text import read_text

MAX_SIZE = 2**24


def read_config(path: Path) -> dict[str, Any]:
    """Read a config.json, or the one in a model's folder."""
    # Reading reports whatever is wrong with the path.
    with suppress(OSError):
        if path.is_dir():
            path /= "config.json"
    text = read_text(path, MAX_CONFIG_BYTES, "give a config.json, without long lists such as id2label")
    if not text.strip():
        raise BadInput(f"{path} is empty; give the config.json from the model's repository")
    try:
        config = json.loads(text)
    except json.JSONDecodeError as error:
        raise BadInput(
            f"{path} is not JSON: line {error.lineno}, column {error.colno}: {error.msg}; "
            "mend it, or download the model's config.json again"
        ) from None
    except (ValueError, RecursionError):
        raise BadInput(f"{path} is nested too deeply or has an absurd number; give a config.json") from None
    if not isinstance(config, dict):
        raise BadInput(f"{path} holds no JSON object; give the config.json from the model's repository")
    return config


class Config:
    """Families spell one setting in several ways, so each method takes the first key that is set."""

    def __init__(self, values: Mapping[str, Any], path: str = "") -> None:
        self.values = values
        self._path = path

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Config":
        return Config({**defaults, **self.values}, self._path)

    def size(self, *keys: str, default: int | None = None, least: int = 1) -> int:
        key, value = self._first(keys)
        if value is None:
            if default is None:
                raise BadInput(f"the config has no {self._path}{key}; give the model's whole config.json")
            return default
        if type(value) not in (int, float) or not least <= value <= MAX_SIZE or value != int(value):
            raise self._wrong(key, f"a whole number from {least} to {MAX_SIZE:,}")
        return int(value)

    def count(self, *keys: str) -> int:
        """A size that may be zero or missing."""
        return self.size(*keys, default=0, least=0)

    def positive(self, *keys: str) -> bool:
        key, value = self._first(keys)
        if value is not None and type(value) not in (int, float):
            raise self._wrong(key, "a number")
        return bool(value and value > 0)

    def flag(self, key: str, *, default: bool = False) -> bool:
        value = self.values.get(key)
        if value is not None and not isinstance(value, bool):
            raise self._wrong(key, "true or false")
        return default if value is None else value

    def text(self, *keys: str) -> str:
        key, value = self._first(keys)
        if value is not None and not isinstance(value, str):
            raise self._wrong(key, "a string")
        return value or ""

    def items(self, key: str) -> list[Any]:
        value = self.values.get(key)
        if value is not None and not isinstance(value, list):
            raise self._wrong(key, "a list")
        return value or []

    def section(self, key: str) -> "Config | None":
        value = self.values.get(key)
        if value is not None and not isinstance(value, dict):
            raise self._wrong(key, "an object")
        return Config(value, f"{self._path}{key[:40]}.") if value else None

    def _first(self, keys: tuple[str, ...]) -> tuple[str, Any]:
        return next(
            ((key, self.values[key]) for key in keys if self.values.get(key) is not None), (keys[0], None)
        )

    def _wrong(self, key: str, wanted: str) -> BadInput:
        return BadInput(
            f"{self._path}{key[:40]} in the config is {shown(self.values[key])}; it must be {wanted}"
        )
