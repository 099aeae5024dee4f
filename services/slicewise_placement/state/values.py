"""Values that are replaced and never changed. mypy enforces that, since frozen dataclasses are slow."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True)
def value(cls: type[T]) -> type[T]:
    return dataclass(slots=True)(cls)


def changed(old: T, **changes: Any) -> T:
    """`dataclasses.replace`, in a third of the time."""
    kind: type = type(old)
    read, positions = _layout(kind)
    values = list(read(old))
    for name, new in changes.items():
        values[positions[name]] = new
    return type(old)(*values)


@cache
def _layout(kind: Any) -> tuple[Callable[[Any], tuple[Any, ...]], dict[str, int]]:
    names = [each.name for each in fields(kind)]
    return attrgetter(*names), {name: position for position, name in enumerate(names)}
