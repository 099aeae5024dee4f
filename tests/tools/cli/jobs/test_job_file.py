import io
import json
import sys
from pathlib import Path

import pytest

from slicewise import BadInput
from slicewise.events.codec import request_digest
from tests.libs.estimate.configs import MISTRAL
from tests.tools.cli.views import job, node

YAML = """\
# A fine-tune
command: [python, train.py, --lr, 1e-3, --steps, 010, --note, "é 😀"]
memory: 10 gb
time_limit: 1:30:00
checkpoints: yes
env:
  PYTHON: 3.10
  COUNTRY: no
"""
FIELDS = {
    "command": ["python", "train.py", "--lr", "1e-3", "--steps", "010", "--note", "é 😀"],
    "memory": "10 gb",
    "time_limit": "1:30:00",
    "checkpoints": True,
    "env": {"PYTHON": "3.10", "COUNTRY": "no"},
}
BOMB = "defaults:\n  a0: &a0 [x, x, x, x]\n" + "".join(
    f"  a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)
)


@pytest.fixture
def submit(bus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *flags):
        Path("jobs.yaml").write_bytes(text.encode() if isinstance(text, str) else text)
        before = len(bus.requests())
        bus.cli("submit", "--file", "jobs.yaml", *flags)
        return bus.requests()[before:]

    return run


@pytest.mark.parametrize(
    "saved",
    [
        YAML,
        YAML.encode("utf-8-sig"),
        YAML.replace("\n", "\r\n\r\n").encode("utf-16"),
        YAML.replace("time_limit", "Time-Limit").replace("yes", "TRUE"),
        f"---\n{YAML}---\n",
        json.dumps(FIELDS),
        json.dumps([FIELDS], indent="\t", ensure_ascii=False),
        json.dumps({"version": 1, "jobs": [FIELDS | {"type": "submit", "gpus": None}]}),
    ],
    ids=range(8),
)
def test_a_file_means_what_was_typed_however_it_was_saved(submit, saved):
    [sent] = submit(saved, "--export", "NONE")
    assert sent.model_dump(include={*FIELDS}) == FIELDS and sent.time_limit_s == 5400


@pytest.mark.parametrize(
    "text",
    [
        "- command: a\n- command: b\n",
        "command: a\n---\ncommand: b\n",
        '{"command": ["a"]}\n\n{"command": ["b"]}\n',
        "- &first {command: a, priority: 0}\n- <<: *first\n  command: b\n",
    ],
)
def test_several_jobs(submit, text):
    assert [sent.command for sent in submit(text)] == [["a"], ["b"]]


def test_only_a_command_that_needs_a_shell_gets_one(submit):
    plain, piped = submit("- command: python a.py --n=3\n- command: X=1 a | b\n")
    assert (plain.command, piped.command) == (["python", "a.py", "--n=3"], ["sh", "-ec", "X=1 a | b"])


def test_flags_override_a_job_and_a_job_its_defaults(submit, monkeypatch):
    monkeypatch.setenv("SLICEWISE_TENANT", "ambient")
    text = "defaults: {gpus: 2, priority: 5, retries: 1, env: {A: 1, B: 1, C: 1}, labels: [rack=7]}\n"
    text += "jobs:\n- {command: a, memory: 1g.10gb, env: {B: 2}, tenant: ada}\n- {command: b}\n"
    first, second = submit(text, "--priority", 0, "--export", "C=3", "--label", "row=1")
    assert (first.profile, first.gpus, first.priority, first.retries) == ("1g.10gb", None, 0, 1)
    assert (first.env, first.labels) == ({"A": "1", "B": "2", "C": "3"}, {"rack": "7", "row": "1"})
    assert (first.tenant, second.tenant, second.gpus) == ("ada", "ambient", 2)
    assert [(sent.memory, sent.gpus) for sent in submit(text, "--memory", "5GiB")] == [("5GiB", None)] * 2


def test_names_order_a_pipeline_that_can_be_submitted_twice(submit):
    text = "- {name: last, command: b, after: first}\n- {name: first, command: a}\n"
    (first, last), (again, _) = submit(text), submit(text)
    assert (first.command, last.after) == (["a"], [first.id]) and again.id != first.id


def test_paths_start_at_the_file(bus, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(MISTRAL))
    (tmp_path / "j.yml").write_text("command: a\nworkdir: run\nestimate: {config: config.json, sequence: 64}")
    bus.cli("submit", "--batch", 4, tmp_path / "j.yml")
    [sent] = bus.requests()
    assert (sent.workdir, sent.estimate.tokens) == (str(tmp_path / "run"), 256)


def test_a_dry_run_of_standard_input_shows_no_secret_and_sends_nothing(bus, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"{command: a, env: {KEY: hunter2}}")))
    shown = bus.cli("submit", "--dry-run", "--file", "-").out
    assert json.loads(shown)["command"] == ["a"] and "hunter2" not in shown and bus.requests() == []


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        ("- command: b\n  memory: 10", "line 3: memory: 10 has no unit"),
        ("- command: b\n  memroy: 1G", "line 3: unknown field 'memroy', did you mean 'memory'?"),
        ("- command: b\n  gpus: 1\n  gpus: 2", "line 4: 'gpus' is given twice, first on line 3"),
        ("- command: b\n  gpus: 1\n  memory: 1G", "line 2: memory and gpus each set the size"),
        ("- command: b\n  restart: no", "line 3: restart: it should be 'never'"),
        ("- command: b\n  time_limit: 1:30", "line 3: time_limit: 1:30 is ambiguous"),
        ("- command: b\n  env:\n    KEY:", "line 4: env has a null"),
        ("- command: b\n  env: {KEY: 'hunter2", "line 3: not valid YAML"),
        ("- command: b\n\tgpus: 1", "indent with spaces"),
        ("- command: [ls, *.py]", "line 2: not valid YAML"),
        ("- command: !!python/object/apply:os.getpid []", "line 2: tags are not read"),
        ("- &a {command: *a}", "line 2: this * names no earlier anchor"),
        ("- " + "[" * 5000, "line 2: values are nested more than 16 deep"),
        ("---\n" + BOMB, "with its aliases written out, the file passes"),
        ("- {command: b, version: 2}", "line 2: version 2 is newer"),
        ("- {memory: 1G}", "line 2: command is missing"),
        ("- {command: b, name: x, after: y}\n- {command: c, name: y, after: x}", "wait for itself"),
        ("- {command: b, id: x}\n- {command: c, id: x}", "line 3: the job on line 2 is 'x' too"),
        ("- {command: b, after: absent}", "line 2: after: there is no job 'absent'"),
        ("- {command: b, id: taken}", "line 2: the id taken belongs to a job with a different request"),
        ("- {command: b, pool: defualt}", "line 2: no node is in a pool 'defualt'; did you mean 'default'?"),
        ("- command: b\n" * 1000, "line 1001: a file may hold 1,000 jobs"),
        ("#" * 2**20, "over the limit of 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_named_by_its_line_and_no_job_is_sent(bus, submit, second, cause):
    bus.publish(job("taken"), node("n"))
    with pytest.raises(BadInput) as raised:
        submit(f"- command: a\n{second}")
    assert cause in str(raised.value) and "hunter2" not in str(raised.value)
    assert bus.requests() == []


def test_a_file_with_ids_may_be_sent_again(bus, submit):
    text = "- {command: a, id: one}\n- {command: b, id: two, after: one}\n"
    bus.publish(*(job(sent.id, digest=request_digest(sent)) for sent in submit(text)))
    assert [sent.id for sent in submit(text)] == ["one", "two"]


def test_the_stop_signal_and_its_grace_come_from_a_file_or_a_flag(submit):
    text = "{command: a, stop_signal: usr1, stop_grace: 90}"
    sent = submit(text) + submit(text, "--stop-signal", "2", "--stop-grace", "2m")
    assert {(each.stop_signal, each.stop_grace_s) for each in sent} == {("SIGUSR1", 90), ("SIGINT", 120)}
