"""A Unix user as an account names it: by name, or as `UID[:GID]`."""

import pwd
import re

NUMERIC = re.compile(r"([0-9]{1,10})(?::([0-9]{1,10}))?")


def uid_of(user: str) -> int | None:
    """None if this machine does not know the name."""
    if numbers := NUMERIC.fullmatch(user):
        return int(numbers[1])
    try:
        return pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        return None


def is_same_user(first: str | None, second: str | None) -> bool:
    """As far as this machine can tell."""
    uid = uid_of(first) if first else None
    return first == second or (uid is not None and second is not None and uid == uid_of(second))
