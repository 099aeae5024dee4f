"""The command and the environment that run a captured script on a node, which needs only a shell.

The script travels in the environment, since it may hold secrets and a job's command is public.
"""

import re
import shlex
from collections.abc import Iterator
from importlib.resources import files
from pathlib import PurePosixPath

from slicewise.errors import BadInput
from slicewise_cli.jobs.sbatch.directives import Directives

_SCONTROL = """case "$1 $2" in "show hostname" | "show hostnames") echo "$SLURM_JOB_NODELIST" && exit ;; esac
echo "scontrol $1 is not supported here" >&2 && exit 1
"""
_NUMBERS = {
    **dict.fromkeys("jJ", "$SLURM_JOB_ID"),
    "A": "$sw_number",
    "a": "${SLURM_ARRAY_TASK_ID:-0}",
    "n": "$SLURM_NODEID",
    "t": "$SLURM_PROCID",
}
_TEXTS = {
    "N": '"${SLURMD_NODENAME%%.*}"',
    "u": '"$(id -un)"',
    "x": '"$SLURM_JOB_NAME"',
    "s": "batch",
    "%": "%",
}


def interpreter_of(script: str) -> list[str]:
    """As Linux reads the first line: a program, and the rest as one argument."""
    words = script.partition("\n")[0].removeprefix("#!").split(None, 1)
    if not script.startswith("#!") or not words:
        raise BadInput("a batch script must begin with its interpreter; add a first line #!/bin/bash")
    return [word.strip() for word in words]


def launch(
    script: str, found: Directives, settings: dict[str, object], arguments: list[str]
) -> tuple[list[str], dict[str, str]]:
    interpreter = interpreter_of(script)
    # Other shells drop bash's exported functions, such as `module`.
    shell = "bash" if any(PurePosixPath(w).name == "bash" for w in " ".join(interpreter).split()) else "sh"
    settings = settings | {"shell": shell, "srun": _resource("srun.sh"), "scontrol": _SCONTROL}
    lines = [f"sw_{name}={shlex.quote(str(value))}" for name, value in settings.items()]
    lines.append(f'sw_interpret() {{ {shlex.join(interpreter)} "$@"; }}')
    lines.append(f"sw_name_files() {{ {'; '.join(_file_names(found, bool(settings['ranges'])))}; }}")
    # The name does nothing there but show in `slicewise status`.
    name = re.sub(r"[^\w.-]", "_", PurePosixPath(found.source).name)
    command = [shell, "-c", f': {name}; eval "$SLICEWISE_LAUNCH"', name, *arguments]
    return command, {
        "SLICEWISE_SCRIPT": script,
        "SLICEWISE_LAUNCH": "\n".join([*lines, _resource("launch.sh")]),
    }


def as_ranges(indices: list[int]) -> str:
    """FIRST:STEP:COUNT for each run of them, since every job of an array carries this."""
    runs: list[list[int]] = []
    for index in indices:
        if runs and runs[-1][2] == 1:
            runs[-1][1:] = index - runs[-1][0], 2
        elif runs and index == runs[-1][0] + runs[-1][1] * runs[-1][2]:
            runs[-1][2] += 1
        else:
            runs.append([index, 1, 1])
    return " ".join(":".join(map(str, run)) for run in runs)


def _file_names(found: Directives, is_array: bool) -> Iterator[str]:
    default_output = _file_name("slurm-%A_%a.out" if is_array else "slurm-%j.out")
    for name, default in (("input", "/dev/null"), ("output", default_output), ("error", "$sw_output")):
        yield f"sw_{name}={found.read(name, _file_name) or default}"


def _file_name(pattern: str) -> str:
    """As one word of the shell."""
    if pattern.lower() in ("", "none"):
        return "/dev/null"
    words = []
    for literal, width, letter in re.findall(r"([^%]+|%$)|%([0-9]{0,2})(.?)", pattern, re.DOTALL):
        if literal:
            words.append(shlex.quote(literal))
        elif letter in _NUMBERS:
            words.append(f'"$(printf %0{min(int(width or 1), 10) or 1}d "{_NUMBERS[letter]}")"')
        elif letter in _TEXTS:
            words.append(_TEXTS[letter])
        else:
            raise BadInput(f"%{letter} stands for nothing; write %j, %x, %A, %a, %N or %u, or %% for a %")
    return "".join(words)


def _resource(name: str) -> str:
    lines = (line.strip() for line in files(__package__).joinpath(name).read_text("utf-8").split("\n"))
    return "".join(f"{line}\n" for line in lines if line and not line.startswith("#"))
