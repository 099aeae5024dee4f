"""Finds a script's `#SBATCH` options, in any of their spellings."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from slicewise.client.submission import own_environment
from slicewise.errors import BadInput, suggest
from slicewise_cli.jobs.submitting.draft import errors_from

T = TypeVar("T")
MAX_DIRECTIVE_CHARACTERS = 16 * 1024

_READ = """array chdir constraint cpus-per-gpu cpus-per-task dependency error export gpu-bind gpus
    gpus-per-node gpus-per-task gres hold input job-name mem mem-per-cpu mem-per-gpu mincpus nice no-requeue
    nodelist nodes ntasks ntasks-per-gpu ntasks-per-node open-mode output parsable partition quiet requeue
    signal time wait kill-on-invalid-dep ignore-pbs"""
_IGNORED = {
    "account wckey": "a job belongs to its tenant",
    "mail-type mail-user": "no mail is sent",
    "comment acctg-freq profile verbose": "it changes only what Slurm records",
    "oversubscribe time-min use-min-nodes": "the job gets what it asks for",
}
"""Only what cannot change what runs, where, or how many at once."""
_REFUSED = {
    "uid gid": "a job runs as its tenant's user, so remove it",
    "qos priority reservation": "remove it, and use --nice or `slicewise submit --priority`",
    "exclusive": "remove it, and ask for all of a node's GPUs if the job must be alone",
    "exclude": "remove it, and choose nodes with --nodelist, --constraint or `slicewise submit --label`",
    "prefer": "remove it, or write --constraint",
    "licenses": "licences are not counted, so remove it if the job can run regardless",
    "clusters cluster-constraint": "remove it, and choose with --partition or `slicewise submit --bus`",
    """batch contiguous core-spec cores-per-socket cpu-freq deadline delay-boot distribution extra
    extra-node-info get-user-env gpu-freq gres-flags hint mcs-label mem-bind network no-kill ntasks-per-core
    ntasks-per-socket overcommit power propagate reboot sockets-per-node spread-job switches thread-spec
    threads-per-core tmp wait-all-nodes""": "remove it if the job can do without",
    "begin": "the job would start at once; use --hold, and `slicewise release` at that time",
    "wrap": "write the command in the script",
    "test-only": "use `slicewise submit --dry-run`",
    "export-file": "set the variables before you submit, or in the script",
    "container container-image container-mounts container-workdir": "use `slicewise submit --image`",
    "gpus-per-socket tres-per-task": "write --gpus and --cpus-per-task",
    "nodefile": "use `slicewise submit --label`",
    "bb bbf": "copy the data in the script",
}
_WHY_IGNORED = {name: why for names, why in _IGNORED.items() for name in names.split()}
_WHY_REFUSED = {name: fix for names, fix in _REFUSED.items() for name in names.split()}
_KNOWN = frozenset({*_READ.split(), *_WHY_IGNORED, *_WHY_REFUSED})
_OLDER_NAMES = {"workdir": "chdir", "tasks": "ntasks", "tasks-per-node": "ntasks-per-node"}
_LETTERS = """A:account a:array B:extra-node-info b:begin C:constraint c:cpus-per-task D:chdir d:dependency
    e:error F:nodefile G:gpus H:hold i:input J:job-name k:no-kill L:licenses M:clusters m:distribution N:nodes
    n:ntasks O:overcommit o:output p:partition Q:quiet q:qos S:core-spec s:oversubscribe t:time v:verbose
    W:wait w:nodelist x:exclude"""
_BY_LETTER = {pair[0]: pair[2:] for pair in _LETTERS.split()}
_ALONE = """contiguous exclusive get-user-env hold ignore-pbs nice no-kill no-requeue overcommit oversubscribe
    parsable propagate quiet reboot requeue spread-job test-only use-min-nodes verbose wait"""
_NEED_NO_VALUE = frozenset(_ALONE.split())
_BY_VARIABLE = {"array-inx": "array", "timelimit": "time", "mem-per-node": "mem", "debug": "verbose"}
_FIRST_VARIABLE_LINE = 10**6
"""Variables override the script, so they count as later lines."""


@dataclass
class Directives:
    """Of two lines with one option, the later counts."""

    source: str
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    notes: list[tuple[int, str]] = field(default_factory=list)
    variables: dict[int, str] = field(default_factory=dict)
    """The `SBATCH_*` variables, by the lines that they count as."""

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def read(self, name: str, parse: Callable[[str], T]) -> T | None:
        if name not in self.values:
            return None
        with errors_from(self._where(name)):
            return parse(self.values[name])

    def error(self, name: str, problem: str) -> BadInput:
        return BadInput(f"{self._where(name)}: {problem}")

    def note(self, name: str, text: str) -> None:
        self.notes.append((self.lines.get(name, 1), text))

    def place(self, line: int) -> str:
        return self.variables.get(line) or f"{self.source}, line {line}"

    def _where(self, name: str) -> str:
        return f"{self.place(self.lines[name])}: --{name}" if name in self.lines else self.source


def read_directives(text: str, source: str) -> Directives:
    found, has_begun, foreign_line = Directives(source), False, 0
    for number, line in enumerate(text.split("\n"), start=1):
        if line.startswith("#SBATCH") and not has_begun:
            with errors_from(f"{source}, line {number}"):
                for name, value in _options(_words(line.removeprefix("#SBATCH"))):
                    found.values[name], found.lines[name] = value, number
        elif re.match(r"\s*#SBATCH\s+-", line, re.IGNORECASE):
            why = "it follows the first command" if has_begun else "it does not begin with #SBATCH"
            found.notes.append((number, f"this line is ignored, as by sbatch: {why}"))
        elif re.match(r"#(PBS|BSUB)\s+-", line) and not has_begun:
            foreign_line = foreign_line or number
        elif line.strip() and not line.lstrip().startswith("#"):
            has_begun = True
    _read_variables(found)
    if foreign_line and "ignore-pbs" not in found:
        raise BadInput(
            f"{found.place(foreign_line)}: sbatch would obey this line; "
            "write it as #SBATCH, or add #SBATCH --ignore-pbs"
        )
    if found.values.get("kill-on-invalid-dep", "yes").lower() != "yes":
        raise found.error("kill-on-invalid-dep", "a job always ends once a dependency fails; remove it")
    for name in found.values:
        if name in _WHY_REFUSED:
            raise found.error(name, f"it is not supported; {_WHY_REFUSED[name]}")
        if name in _WHY_IGNORED:
            found.note(name, f"--{name} is ignored: {_WHY_IGNORED[name]}")
    return found


def _read_variables(found: Directives) -> None:
    variables = sorted(variable for variable in own_environment() if variable.startswith("SBATCH_"))
    for line, variable in enumerate(variables, start=_FIRST_VARIABLE_LINE):
        name, value = variable.removeprefix("SBATCH_").lower().replace("_", "-"), os.environ[variable]
        if (name := _BY_VARIABLE.get(name, name)) not in _KNOWN:
            raise BadInput(f"{variable[:60]} is set, but is no option that slicewise knows; unset it")
        is_off = value.lower() in ("0", "no") if name in _NEED_NO_VALUE else not value
        if not is_off:
            found.values[name], found.lines[name], found.variables[line] = value, line, variable


def _words(line: str) -> list[str]:
    if len(line) > MAX_DIRECTIVE_CHARACTERS:
        raise BadInput(f"the line is over the limit of {MAX_DIRECTIVE_CHARACTERS:,} characters")
    try:
        return shlex.split(line.replace("\N{NO-BREAK SPACE}", " "), comments=True)
    except ValueError:
        raise BadInput("a quote is not closed, or the line ends in a backslash; mend it") from None


def _options(words: list[str]) -> Iterator[tuple[str, str]]:
    words.reverse()
    while words:
        name, value = _option(word := words.pop())
        if name in _NEED_NO_VALUE and value and not word.startswith("--"):
            # Letters may be run together, as in -HQ.
            words.append(f"-{value}")
            value = ""
        if value is None and name not in _NEED_NO_VALUE:
            if not words:
                raise BadInput(f"--{name} has no value; write --{name}=VALUE")
            value = words.pop()
        yield name, value or ""


def _option(word: str) -> tuple[str, str | None]:
    if word in ("hetjob", "packjob", ":"):
        raise BadInput("heterogeneous jobs are not supported; submit each part as a job")
    if word.startswith("--"):
        name, has_value, value = word[2:].partition("=")
        return _long_name(name), value if has_value else None
    if word.startswith("-") and word[1:2] in _BY_LETTER:
        return _BY_LETTER[word[1]], word[2:] or None
    # Only so much is shown, since it may be the rest of a variable's value.
    raise BadInput(f"{word[:3]!r}... is no option; write --name=value, with quotes around any spaces")


def _long_name(written: str) -> str:
    """As sbatch does, this takes the start of a name for the whole."""
    name = _OLDER_NAMES.get(written, written)
    meant = [name] if name in _KNOWN else sorted(known for known in _KNOWN if name and known.startswith(name))
    if len(meant) == 1:
        return meant[0]
    if meant:
        raise BadInput(f"--{name} could be --{' or --'.join(meant)}; write it out")
    nearest = suggest(name, _KNOWN)
    raise BadInput(f"unknown option --{name[:40]}; {nearest if nearest.endswith('?') else 'remove it'}")
