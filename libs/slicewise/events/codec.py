"""Events to JSON and back, with errors in words that a user can act on."""

import re
from codecs import BOM_UTF8
from typing import Any, Generic, TypeVar, get_args

import orjson
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from slicewise.errors import BadInput, suggest
from slicewise.estimate.run import ModelRun
from slicewise.events.base import VERSION, Event, digest
from slicewise.events.requests import MAX_NESTING, MAX_REQUEST_BYTES, Request, Submit
from slicewise.repeats import env_suffix

E = TypeVar("E", bound=Event)
_MAX_PROBLEMS = 5
_TYPE = re.compile(rb'"type":"([a-z-]+)"')


def _by_type(union: object) -> dict[str, Any]:
    return {model.model_fields["type"].default: model for model in get_args(union) or (union,)}


_REQUESTS: dict[str, type[Request]] = _by_type(Request)


def encode(event: Event) -> bytes:
    return event.__pydantic_serializer__.to_json(event)


class Decoder(Generic[E]):
    """Reads the events of one topic: `Decoder[Inbox](Inbox)`."""

    def __init__(self, union: object) -> None:
        self._models: dict[str, type[E]] = _by_type(union)
        self._by_bytes = {name.encode(): model for name, model in self._models.items()}

    def __call__(self, value: bytes | None) -> E:
        if value and (event := self._quickly(value)) is not None:
            return event
        fields = _parse_object(value or b"")
        return validate(_model_for(fields, self._models, default=None), fields)

    def _quickly(self, value: bytes) -> E | None:
        """Straight from the JSON, in half the time. Whatever is unusual is left to the way that explains."""
        if not ((guess := _TYPE.search(value)) and (model := self._by_bytes.get(guess[1]))):
            return None
        try:
            event: E = model.__pydantic_validator__.validate_json(value)
        except ValidationError:
            return None
        return event if event.version <= VERSION and "type" in event.__pydantic_fields_set__ else None


def parse_request(value: bytes | None) -> dict[str, Any]:
    """A request's fields, unchecked."""
    if value and len(value) > MAX_REQUEST_BYTES:
        raise BadInput(
            f"the request has {len(value):,} bytes, over the limit of {MAX_REQUEST_BYTES:,}; "
            "keep large data in files, or send less of the environment"
        )
    fields = _parse_object(data := (value or b"").removeprefix(BOM_UTF8))
    if data.count(b"{") + data.count(b"[") > MAX_NESTING:
        _check_nesting(fields)
    return fields


def _check_nesting(fields: dict[str, Any]) -> None:
    level: list[Any] = [fields]
    for _ in range(MAX_NESTING):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        level = [item for item in inner if isinstance(item, dict | list)]
    if level:
        raise BadInput(f"the request is nested deeper than the limit of {MAX_NESTING} levels; flatten it")


def check_request(fields: dict[str, Any]) -> Request:
    return validate(_model_for(fields, _REQUESTS, default="submit"), fields)


def request_digest(request: Submit) -> str:
    """Leaves out defaults, which new releases add, so that the digests of stored jobs stay valid."""
    fields = request.model_dump(exclude={"env", "env_digest", "id"}, exclude_defaults=True)
    # Stored digests have this as their default. The suffix counts it.
    if request.restart == "early":
        del fields["restart"]
    return digest([orjson.dumps(fields, option=orjson.OPT_SORT_KEYS).decode()]) + env_suffix(request)


def validate(model: type[E], fields: dict[str, Any]) -> E:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        # A misspelt field also shows as a missing one; the misspelling is the news.
        problems = sorted(error.errors(include_input=False), key=lambda p: p["type"] != "extra_forbidden")
        raise BadInput("; ".join(_describe(model, p) for p in problems[:_MAX_PROBLEMS])) from None


def _parse_object(data: bytes) -> dict[str, Any]:
    try:
        fields = orjson.loads(data)
    except orjson.JSONDecodeError as error:
        raise BadInput(
            f"not valid JSON ({error.msg}, at character {error.pos}); "
            "send one JSON object per message, in UTF-8"
        ) from None
    if not isinstance(fields, dict):
        raise BadInput('not a JSON object; send one such as {"command": ["python", "train.py"]}')
    return fields


def _model_for(fields: dict[str, Any], models: dict[str, type[E]], default: str | None) -> type[E]:
    version, name = fields.get("version", VERSION), fields.get("type", default)
    if isinstance(version, int) and version > VERSION:
        raise BadInput(f"version {version} is newer than this slicewise reads ({VERSION}); upgrade it")
    if not isinstance(name, str):
        raise BadInput(f"type must be a string; {suggest('', models)}")
    if name not in models:
        raise BadInput(f"unknown type {name[:40]!r}; {suggest(name, models)}")
    return models[name]


def _describe(model: type[Event], problem: ErrorDetails) -> str:
    # Names under `env` are part of the environment too.
    path = problem["loc"][:1] if problem["loc"][:1] == ("env",) else problem["loc"]
    where = ".".join(str(part)[:40] for part in path)
    match problem["type"]:
        case "extra_forbidden":
            known = suggest(str(path[-1]), (ModelRun if len(path) > 1 else model).model_fields)
            return f"unknown field {where!r}, {known}"
        case "missing":
            return f"{where} is missing"
        case "string_pattern_mismatch":
            return f"{where} must be a short name of letters, digits, '-' and '_'"
    message = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{where}: {message}" if where else message
