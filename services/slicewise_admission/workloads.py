"""Names the workload of a request that names none, so that its runs can learn from each other."""

import re
from pathlib import PurePosixPath

from slicewise.events.base import digest
from slicewise.events.requests import Submit

_NUMBER = re.compile(r"(?<![A-Za-z0-9])[0-9]+(?:\.[0-9]+)?(?:e[+-]?[0-9]+)?(?![A-Za-z0-9])")
_SETS_SIZE = re.compile(
    r"batch|seq|len|size|dim|layer|head|width|depth|token|context|ctx|rank|beam|resol|mem|model|^-+(b|bs)$",
    re.IGNORECASE,
)


def default_workload(request: Submit) -> str:
    """From the folder, the command's shape and any model described. Tenants are kept apart by placement."""
    model = request.estimate.model_dump_json(exclude_defaults=True) if request.estimate else ""
    script = next(
        (word for word in request.command[1:3] if word.endswith((".py", ".sh"))), request.command[0]
    )
    name = re.sub(r"[^\w.-]", "_", PurePosixPath(_NUMBER.sub("", script)).name)[:40]
    return f"{name}-{digest([request.workdir or '', model, *command_shape(request.command)])[:8]}"


def command_shape(command: list[str]) -> list[str]:
    """Without the numbers that a sweep varies, such as seeds, but with those that decide memory."""
    shape = []
    for before, word in zip(["", *command], command, strict=False):
        option = word.partition("=")[0] if "=" in word else before if before.startswith("-") else ""
        # A word with spaces is a program in itself, as after `python -c`.
        shape.append(word if " " in word or _SETS_SIZE.search(option) else _NUMBER.sub("#", word))
    return shape
