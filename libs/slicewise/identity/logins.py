"""What `slicewise login` stores, and which credentials go to which gateway."""

import os
import re
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, ValidationError

from slicewise.errors import BadInput
from slicewise.files.private import write_privately
from slicewise.identity.peers import is_loopback
from slicewise.settings_file import environment

FORMAT_VERSION = 1
DEFAULT_HOST, DEFAULT_PORT = "127.0.0.1", 7600
LOCAL_SOCKET = Path("/run/slicewise/gateway.sock")
"""Only root can make its folder, so no other user can pose as the gateway there."""
MAX_TOKEN_FILE_BYTES = 4096
_UNIX = "unix://"
_TRUE = "true", "yes", "on", "1"


@dataclass(frozen=True, slots=True)
class Login:
    token: str | None = field(default=None, repr=False)
    """A Unix socket needs none."""
    ca_file: str | None = None
    """The authority that signed the gateway's certificate, in place of the system's authorities."""
    server_uid: int | None = None
    """A local user who is trusted to run this gateway."""
    allow_plain_http: bool = False


class _Versioned(BaseModel):
    model_config = ConfigDict(defer_build=True, hide_input_in_errors=True)

    version: int = FORMAT_VERSION


class Logins(_Versioned):
    current: str | None = None
    gateways: dict[str, Login] = {}


def logins_path() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config"), "slicewise/login.json")  # noqa: PTH111


def load() -> Logins:
    path = logins_path()
    try:
        text = path.read_text("utf-8-sig")
        if (version := _Versioned.model_validate_json(text).version) > FORMAT_VERSION:
            raise BadInput(f"{path} has format {version}, from a newer slicewise; upgrade this one")
        return Logins.model_validate_json(text)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        # After `su` or `sudo`, the folder may be another user's.
        return Logins()
    except (OSError, UnicodeError, ValidationError):
        raise BadInput(f"{path} is damaged; delete it, and run `slicewise login` again") from None


def store(logins: Logins) -> None:
    write_privately(logins_path(), logins.model_dump_json(indent=2) + "\n")


def login_for(url: str) -> Login:
    """A stored token goes only to the gateway that it was stored for. One in the environment comes first."""
    stored = load().gateways.get(url, Login())
    return replace(stored, token=_given_token() or stored.token)


def is_remote(url: str) -> bool:
    return not socket_path(url) and not is_loopback(urlsplit(url).hostname or "")


def check_encrypted(url: str, login: Login) -> None:
    for_any = environment().get("SLICEWISE_ALLOW_PLAIN_HTTP", "").strip().lower() in _TRUE
    if is_remote(url) and not (url.startswith("https:") or login.allow_plain_http or for_any):
        raise BadInput(
            f"{url} has no TLS, so your token would cross the network in clear, and nothing was sent; use "
            f"https, or if you trust the network, run `slicewise login {url} --allow-plain-http` "
            "or set SLICEWISE_ALLOW_PLAIN_HTTP=1"
        )


def plain_url(text: str) -> str:
    """One spelling for each gateway."""
    text = text.strip()
    if text.lower().startswith(_UNIX + "/"):
        return _UNIX + os.path.normpath(text[len(_UNIX) :])
    try:
        parts = urlsplit(text)
        port, host = parts.port, _plain_host(parts.hostname or "")
    except ValueError:
        host = ""
    if not (host and parts.scheme in ("http", "https") and "@" not in parts.netloc and text.isprintable()):
        # It is not repeated, since it may hold a token.
        raise BadInput(
            "that is not a gateway's address; write https://HOST:PORT, http://HOST:PORT or unix:///PATH"
        )
    suffix = "" if port in (None, {"http": 80, "https": 443}[parts.scheme]) else f":{port}"
    return f"{parts.scheme}://{host}{suffix}{parts.path.rstrip('/')}"


def socket_path(url: str) -> str | None:
    return url.removeprefix(_UNIX) if url.startswith(_UNIX) else None


def checked_token(text: str, origin: str) -> str:
    if not re.fullmatch(r"[!-~]{1,512}", token := text.strip()):
        raise BadInput(f"{origin} does not hold one token; give only the word that starts with sw_, in UTF-8")
    return token


def _plain_host(host: str) -> str:
    if ":" in host:
        return f"[{IPv6Address(host)}]"
    if re.fullmatch(r"[0-9.]+", host):
        return str(IPv4Address(host))
    return host if re.fullmatch(r"[a-z0-9._-]+", host) else ""


def _given_token() -> str | None:
    given = environment()
    if token := given.get("SLICEWISE_TOKEN"):
        return checked_token(token, "SLICEWISE_TOKEN")
    if not (path := given.get("SLICEWISE_TOKEN_FILE")):
        return None
    try:
        with Path(path).open(encoding="utf-8-sig", errors="replace") as file:
            return checked_token(file.read(MAX_TOKEN_FILE_BYTES), path)
    except OSError as error:
        raise BadInput(f"cannot read SLICEWISE_TOKEN_FILE, {path}: {error.strerror}") from None
