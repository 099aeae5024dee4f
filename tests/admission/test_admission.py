import json
from pathlib import Path

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slicewise.events.inbox import Admitted, CancelAsked, Need, Refused
from slicewise.events.requests import Submit
from slicewise.events.status import Rejected
from slicewise_admission.core import AdmissionCore, Incoming


def handle(request, origin="requests:0:7", tenant=None):
    value = json.dumps(request).encode() if isinstance(request, dict) else request
    return AdmissionCore(["default", "research"]).handle(Incoming(value, origin, 1000.0, tenant))


def test_the_smallest_request_is_the_same_job_on_redelivery_and_valid_by_the_schema():
    request = {"command": ["python", "train.py"]}
    [first], [again], [other] = handle(request), handle(request), handle(request, "requests:0:8")
    assert first == again and first.id != other.id
    assert (first.pool, first.tenant, first.spec.need) == ("default", "default", Need())
    jsonschema.validate(
        request, json.loads((Path(__file__).parents[2] / "schemas/requests.json").read_text())
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_requests_as_editors_save_them(encoding):
    [event] = handle(
        '{"command": ["café"],\r\n "memory": "10 gb", "time_limit": "2h30m"}\r\n'.encode(encoding)
    )
    assert (event.spec.command, event.spec.need.memory_mib, event.spec.time_limit_s) == (
        ("café",),
        9537,
        9000,
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"command": "python train.py"}, "command: it must be a list"),
        ({"command": []}, "command: List should have at least 1 item"),
        ({"command": ["a\0"]}, "NUL"),
        ({"memroy": "1GiB"}, "unknown field 'memroy', did you mean 'memory'?"),
        ({"memory": 12}, "memory: 12 has no unit"),
        ({"memory": "17179869184MiB"}, "if the number counts bytes"),
        ({"memory": "1GiB", "gpus": 1}, "memory and gpus each set the size"),
        ({"gpus": "2"}, "gpus: it should be a valid integer"),
        ({"gpus": True}, "gpus: it should be a valid integer"),
        ({"time_limit": "30"}, "not a duration"),
        ({"time_limit": -1}, "above zero"),
        ({"workdir": "relative"}, "absolute path"),
        ({"id": "../etc"}, "id must be a short name"),
        ({"id": "line\n"}, "id must be a short name"),
        ({"pool": "reserch"}, "did you mean 'research'?"),
        ({"type": "sumbit"}, "did you mean 'submit'?"),
        ({"version": 2}, "newer than this slicewise"),
    ],
)
def test_a_bad_request_is_set_aside_whole_with_its_cause(fields, cause):
    request = {"command": ["a"], **fields}
    [rejected] = handle(request)
    assert cause in rejected.cause
    assert (json.loads(rejected.message), rejected.origin) == (request, "requests:0:7")


def test_a_job_that_is_named_shows_why_it_was_refused_but_a_bad_cancel_makes_none():
    rejected, refused = handle({"id": "a", "command": ["a"], "pool": "absent"})
    assert (refused.id, refused.pool, refused.reason) == ("a", "default", rejected.cause)
    assert [type(event) for event in handle({"type": "cancel", "id": "a", "extra": 1})] == [Rejected]


def test_a_tenants_topic_decides_the_tenant():
    assert handle({"command": ["a"]}, tenant="ada")[0].tenant == "ada"
    assert (
        "belongs to tenant 'ada'"
        in handle({"type": "cancel", "id": "a", "tenant": "bob"}, tenant="ada")[0].cause
    )


@pytest.mark.parametrize(
    "text",
    [
        '{"comand": ["a"], "env": {"TOKEN": "SECRET"}}',
        '{"command": ["a"], "env": {"TOKEN": ["SECRET"]}}',
        '{"command": ["a"], "env": {"TOKEN=SECRET": 1}}',
        '{"command": ["a"], "env": ["TOKEN=SECRET"]}',
        '{"command": ["a"], "Environment": "TOKEN=SECRET"}',
        '{"command": ["a"], "variables": {"token": "SECRET"}}',
        '{"command": ["a"], "HF_TOKEN": "SECRET"}',
        '{"command": ["a"], "env": {"token": "SECRET"}',
        '{"command": ["a"], "evn": {"token": "SECRET"',
        '{"env": {"token": "SECRET"}, "env": 1}',
        "{'env': {'token': 'SECRET'}}",
        '[{"env": {"token": "SECRET"}}]',
        '    "HF_TOKEN": "SECRET",',
        '{"env": {"token": "SECRET"}, "command": ["' + "x" * 2_000_000 + '"]}',
    ],
    ids=lambda text: text[:60],
)
def test_no_form_of_an_environment_reaches_rejected(text):
    [rejected] = handle(text.encode())
    assert "SECRET" not in rejected.model_dump_json()


def test_deep_nesting_is_refused():
    assert [type(e) for e in handle(b'{"command":' + b"[" * 900 + b"]" * 900 + b"}")] == [Rejected]
    assert [type(e) for e in handle(b"[" * 100_000)] == [Rejected]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@given(st.binary() | st.dictionaries(st.sampled_from(list(Submit.model_fields)), JSON, max_size=2))
def test_anything_is_either_admitted_or_rejected(value):
    events = handle({"command": ["a"], **value} if isinstance(value, dict) else value)
    assert [type(event) for event in events] in ([Admitted], [CancelAsked], [Rejected], [Rejected, Refused])
    assert all(event.model_dump_json() for event in events)
