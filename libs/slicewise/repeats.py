"""Tells a repeat of a request from another request with the same id.

A job's digest is that of its request without the environment. After it comes `+` and the client's
`env_digest`, or else `#` and a quick hash of the environment, which is never published.
"""

import hashlib
from collections.abc import Collection, Mapping
from functools import lru_cache

import orjson

from slicewise.events.base import digest
from slicewise.events.requests import Submit
from slicewise.events.sealed import SEALED_HASH

_NEVER_COMPARED = frozenset({"_", "SHLVL", "PWD", "OLDPWD", "SLURM_SUBMIT_HOST", "SLICEWISE_LAUNCH"})
_PLAIN_DIGITS = 16


def env_suffix(request: Submit) -> str:
    if request.env_digest:
        return f"+{request.env_digest}"
    return f"#{quick_hash(request)}" if request.id else ""


def quick_hash(request: Submit) -> str:
    return request.env.get(SEALED_HASH, "")[:8] or _with_the_rest(request, _as_json(request.env))


def published(job_digest: str) -> str:
    return job_digest.partition("#")[0]


def is_repeat(first: str, second: str) -> bool:
    """Of two digests. Their environments count only if both were hashed in the same way."""
    one, other = first[_PLAIN_DIGITS:], second[_PLAIN_DIGITS:]
    if first[:_PLAIN_DIGITS] != second[:_PLAIN_DIGITS]:
        return False
    if not one[:1] == other[:1] == "+":
        return one[:1] != other[:1] or one == other
    same_names, same_whole, same_given = (one[at : at + 8] == other[at : at + 8] for at in (1, 10, 19))
    # Another shell may have other variables. Then only those that the request itself gave are compared.
    return same_whole if same_names else same_given


def env_digest(request: Submit, env: Mapping[str, str], inherited: Collection[str]) -> str:
    """Digests of the variables' names, of all of them, and of those that are not `inherited`."""
    given = {name: value for name, value in env.items() if name not in inherited}
    names = _as_json(dict.fromkeys(env, ""))
    slow = [slow_hash(_as_json(some), request.workdir or "") if some else "" for some in (env, given)]
    parts = names, slow[0], slow[1] + ("+inherited" if inherited else "")
    return ".".join(_with_the_rest(request, part) for part in parts)


@lru_cache(maxsize=16)
def slow_hash(secret: str, salt: str) -> str:
    """As for a password, so that whoever sees it pays dearly for each guess."""
    return hashlib.scrypt(secret.encode(), salt=f"slicewise {salt}".encode(), n=2**14, r=8, p=1).hex()


def _as_json(env: Mapping[str, str]) -> str:
    return orjson.dumps(sorted(item for item in env.items() if item[0] not in _NEVER_COMPARED)).decode()


def _with_the_rest(request: Submit, text: str) -> str:
    return digest([str(request.id), str(request.restart), text])[:8]
