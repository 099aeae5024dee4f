"""TLS and SASL for every Kafka client. Never flags or part of the address, which `ps` and logs show."""

import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NoReturn

from slicewise import settings_file
from slicewise.errors import BadInput

PREFIX = "SLICEWISE_KAFKA_"
SETTINGS = {
    "tls": "true or false. Default: true if a CA or a certificate is given.",
    "ca_file": "The authority that signed the brokers' certificates, as PEM. Default: the system's.",
    "cert_file": "This client's certificate, as PEM.",
    "key_file": "Its private key, as PEM without a passphrase. Default: in the certificate's file.",
    "mechanism": "SCRAM-SHA-512 (the default), SCRAM-SHA-256 or PLAIN.",
    "username": "The SASL user. Without one, SASL is off.",
    "password": "The user's password.",
    "password_file": "A file that holds the password instead.",
}
"""Each is read from the variable that `variable` names. An empty one counts as unset."""
SECRET_SETTINGS = frozenset({"password"})
MECHANISMS = ("SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN")
MAX_PASSWORD_BYTES = 4096
MAX_PEM_BYTES = 4 * 2**20

_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class Denied(BadInput):
    """The broker refuses a login, a certificate or an operation, so trying again would not help."""


def variable(setting: str) -> str:
    return PREFIX + setting.upper()


@dataclass(frozen=True)
class Login:
    mechanism: str
    username: str
    password: str = field(repr=False)


@dataclass(frozen=True)
class Security:
    tls: ssl.SSLContext | None = None
    login: Login | None = None

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] | None = None) -> "Security":
        """Reads the files anew, so a renewed password or certificate serves from the next client on."""
        environment = settings_file.environment() if environment is None else environment
        given = {name: value for name in SETTINGS if (value := environment.get(variable(name)))}
        security = cls(_tls(given), _login(given))
        if security.login and security.login.mechanism == "PLAIN" and not (security.tls or "tls" in given):
            raise BadInput(
                f"PLAIN sends the password as it is; set {variable('tls')} to true, "
                "or to false if the network is private"
            )
        return security

    def client_settings(self) -> dict[str, Any]:
        """As aiokafka's clients take them."""
        protocol = "SSL" if self.tls else "PLAINTEXT"
        if not self.login:
            return {"security_protocol": protocol, "ssl_context": self.tls}
        return {
            "security_protocol": f"SASL_{protocol}",
            "ssl_context": self.tls,
            "sasl_mechanism": self.login.mechanism,
            "sasl_plain_username": self.login.username,
            "sasl_plain_password": self.login.password,
        }


def _login(given: dict[str, str]) -> Login | None:
    if "username" not in given:
        _refuse_without(given, "username", ("mechanism", "password", "password_file"))
        return None
    mechanism = given.get("mechanism", MECHANISMS[0]).strip().upper().replace("_", "-")
    if mechanism not in MECHANISMS:
        raise BadInput(f"{variable('mechanism')} must be one of {', '.join(MECHANISMS)}")
    if ("password" in given) == ("password_file" in given):
        raise BadInput(
            f"{variable('username')} needs a password; set either {variable('password')} "
            f"or {variable('password_file')}, and not both"
        )
    password = given.get("password") or _read(given, "password_file", MAX_PASSWORD_BYTES).strip("\r\n")
    if not (password and password.isprintable() and given["username"].isprintable()):
        source = variable("password" if "password" in given else "password_file")
        raise BadInput(f"{variable('username')} and {source} must each give one line of text")
    return Login(mechanism, given["username"].strip(), password)


def _tls(given: dict[str, str]) -> ssl.SSLContext | None:
    files = [name for name in ("ca_file", "cert_file", "key_file") if name in given]
    is_on = _TRUTH.get(given["tls"].strip().lower()) if "tls" in given else bool(files)
    if is_on is None:
        raise BadInput(f"{variable('tls')} must be true or false")
    if not is_on:
        if files:
            raise BadInput(f"{variable(files[0])} is set, but {variable('tls')} is false; unset one of them")
        return None
    if "cert_file" not in given:
        _refuse_without(given, "cert_file", ("key_file",))
    pems = {name: _read(given, name, MAX_PEM_BYTES) for name in files}
    return _context(
        pems.get("ca_file"), given.get("cert_file"), given.get("key_file"), hash((*pems.values(),))
    )


@lru_cache(maxsize=4)
def _context(
    authority: str | None, cert_file: str | None, key_file: str | None, _contents_hash: int
) -> ssl.SSLContext:
    """Checks the chain and the host name. Cached, since the system's authorities are slow to load."""
    try:
        # Bundles have comments between their certificates, in any language.
        text = None if authority is None else authority.encode("ascii", "ignore").decode() + "\n"
        context = ssl.create_default_context(cadata=text)
    except (ssl.SSLError, ValueError):
        raise BadInput(f"{variable('ca_file')} holds no certificate; it must be a PEM file") from None
    if cert_file:
        try:
            context.load_cert_chain(cert_file, key_file, _refuse_passphrase)
        except OSError:
            raise BadInput(
                f"{variable('cert_file')} and {variable('key_file')} must be a certificate and its own "
                "private key, as PEM files"
            ) from None
    return context


def _refuse_passphrase() -> NoReturn:
    """OpenSSL would ask at the terminal, and a service would wait there for ever."""
    raise BadInput(f"{variable('key_file')} has a passphrase; remove it with `openssl pkey -in OLD -out NEW`")


def _refuse_without(given: dict[str, str], needed: str, settings: tuple[str, ...]) -> None:
    for name in settings:
        if name in given:
            raise BadInput(f"{variable(name)} is set, but {variable(needed)} is not; set both or neither")


def _read(given: dict[str, str], setting: str, limit_bytes: int) -> str:
    """Errors leave the path out: a password or a key that was put in its place would show."""
    try:
        with Path(given[setting]).open("rb") as file:
            data = file.read(limit_bytes + 1)
    except OSError as error:
        raise BadInput(f"cannot read the file that {variable(setting)} names: {error.strerror}") from None
    if len(data) > limit_bytes:
        raise BadInput(
            f"the file that {variable(setting)} names is over {limit_bytes:,} bytes; is it the right one?"
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise BadInput(
            f"the file that {variable(setting)} names is not UTF-8 text; save it as that"
        ) from None
