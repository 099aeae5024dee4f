"""What users produce and what they read: requests' fields, the states of a job, and the status events."""

import ast
import dataclasses
import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, get_args, get_type_hints

import orjson

from scripts.reference.markdown import page, paragraphs, table
from slicewise.events import reasons, status
from slicewise.events.base import Place
from slicewise.events.requests import Request
from slicewise_placement.state.phases import TRANSITIONS

_READ = (
    *(status.Job, status.Attempt, Place, status.Decision, status.Standing),
    *(status.Node, status.GpuStatus, status.SliceStatus, status.Tenant, status.Workload, status.Rejected),
)
_IMPLIED = ("type", "version")


def render() -> str:
    moves = (
        f"    {phase.__name__} --> {then.__name__}" for phase, after in TRANSITIONS.items() for then in after
    )
    meanings = ((phase.__name__, phase.__doc__) for phase in TRANSITIONS)
    sentences = (
        (f"`{name}`", code.sentence.replace("|", "\\|")) for name, code in sorted(reasons.CODES.items())
    )
    return page(
        "Events",
        "[`schemas/`](../../schemas) has these, and the events between services, as JSON Schema.",
        "## Requests",
        "`type` is the heading, and may be left out of a submit. Each also takes `pool`, and those about "
        "jobs `tenant`; both default to `default`.",
        *(block for model in get_args(Request) for block in _request(model)),
        "## A job's states",
        "Placement keeps a job in one of these phases. Its `state` is `queued` while it has no attempt, "
        "`starting` or `running` while it has one, and at the end its result.",
        "\n".join(["```mermaid", "stateDiagram-v2", *moves, "```"]),
        table(("Phase", "Means"), meanings),
        "## Reasons",
        "A job's `reason_code` and `reason_fields`, and the `code` and `fields` of a decision, say for "
        "programs what the sentence says for people. Match on the code: sentences may change. The fields are "
        "those in braces, less `detail`. `because` is the code of another reason, whose fields are added. "
        "What an earlier release stored may have no code.",
        table(("Code", "Sentence"), sentences),
        "## What clients read",
        "Times are Unix seconds. `--json` and the gateway give the same fields.",
        *(block for model in _READ for block in _status(model)),
    )


def _request(model: Any) -> list[str]:
    rows = (
        (f"`{name}`", _type(field.annotation), _default(field), field.description or "")
        for name, field in model.model_fields.items()
        if name not in (*_IMPLIED, "pool", "tenant")
    )
    heading = f"### {model.model_fields['type'].default}"
    return [heading, paragraphs(model.__doc__), table(("Field", "Type", "Default", "Meaning"), rows)]


def _default(field: Any) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    return "" if value in (None, {}) else f"`{orjson.dumps(value).decode()}`"


def _status(model: Any) -> list[str]:
    is_plain = dataclasses.is_dataclass(model)
    names = [field.name for field in dataclasses.fields(model)] if is_plain else model.model_fields
    types, notes = get_type_hints(model), dict(_notes(model))
    rows = ((f"`{name}`", _type(types[name]), notes.get(name, "")) for name in names if name not in _IMPLIED)
    summary = ast.get_docstring(_definition(model)) or ""
    return [f"### {model.__name__}", paragraphs(summary), table(("Field", "Type", "Notes"), rows)]


def _notes(model: type) -> Iterator[tuple[str, str]]:
    """The strings that follow fields in the source."""
    for statement, following in pairwise(_definition(model).body):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(note))):
                yield name, note


def _definition(model: type) -> ast.ClassDef:
    definition = ast.parse(inspect.getsource(model)).body[0]
    assert isinstance(definition, ast.ClassDef)
    return definition


def _type(annotation: Any) -> str:
    """In the words of JSON."""
    origin, arguments = getattr(annotation, "__origin__", None), get_args(annotation)
    if hasattr(annotation, "__metadata__"):
        return _type(arguments[0])
    if origin in (list, tuple):
        return f"list of {_type(arguments[0])}"
    if origin is dict:
        return f"object of {_type(arguments[1])}"
    if arguments:
        return ", ".join(f"`{each}`" if isinstance(each, str) else _type(each) for each in arguments)
    words = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
    return words.get(annotation) or str(annotation.__name__)
