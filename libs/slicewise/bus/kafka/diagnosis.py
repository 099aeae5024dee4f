"""Why a broker turns a client away. aiokafka only says that it could not connect, and tries again."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from aiokafka import errors

from slicewise.bus.kafka import internals
from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.internals import Server
from slicewise.bus.kafka.security import MECHANISMS, Denied, Security, variable
from slicewise.errors import Unavailable

PROBE_TIMEOUT_S = 3
_RESOURCES = {
    errors.TopicAuthorizationFailedError: "the topic",
    errors.GroupAuthorizationFailedError: "the group",
    errors.TransactionalIdAuthorizationFailed: "the transactional id",
    errors.ClusterAuthorizationFailedError: "the cluster",
}
_GRANT = "check that it is the right user, and have a Kafka admin run `slicewise acls --apply`"
_FAILURES = (OSError, errors.KafkaError)
_NAME_MISMATCH_CODES = (62, 64)
"""OpenSSL's, for a host name and for an IP address."""


def lacking_acl(address: KafkaAddress, action: str, fix: str = _GRANT) -> Denied:
    security = Security.from_environment()
    who = f"the user {security.login.username}" if security.login else "this client"
    return Denied(f"Kafka at {address.servers} does not let {who} {action}; {fix}")


def raise_if_unauthorised(address: KafkaAddress, error: BaseException, verb: str = "use") -> None:
    for cause in _causes(error):
        if resource := _RESOURCES.get(type(cause)):
            names = [name for arg in cause.args for name in ([arg] if isinstance(arg, str) else sorted(arg))]
            action = [verb if resource == "the topic" else "use", resource, ", ".join(names)]
            raise lacking_acl(address, " ".join(action).strip()) from None


async def check_login(address: KafkaAddress) -> list[str]:
    """Raises `Denied` on proof alone, since an outage must be ridden out. Gives the brokers out of reach."""
    security = Security.from_environment()
    given = address.hosts_and_ports()
    advertised = sorted({server for found in await _probe_all(given, security) for server in found or ()})
    answers = await _probe_all(advertised, security)
    return [_shown(server) for server, found in zip(advertised, answers, strict=True) if found is None]


async def check_still_valid(address: KafkaAddress, in_use: Security) -> None:
    """For a client that reconnects by itself, and would for ever with a password that was withdrawn."""
    if Security.from_environment() != in_use:
        raise Unavailable("the password or the certificates for Kafka have changed")
    await check_login(address)


async def _probe_all(servers: list[Server], security: Security) -> list[list[Server] | None]:
    """One broker that is set up wrongly is an outage, as long as another serves."""
    outcomes = await asyncio.gather(*(_probe(server, security) for server in servers))
    if not any(isinstance(outcome, list) for outcome in outcomes):
        for server, outcome in zip(servers, outcomes, strict=True):
            if isinstance(outcome, str):
                raise Denied(f"Kafka at {_shown(server)} {outcome}")
    return [outcome if isinstance(outcome, list) else None for outcome in outcomes]


async def _probe(server: Server, security: Security) -> list[Server] | str | None:
    """The brokers that it advertises, or why it refuses, or None if it is just down."""
    try:
        async with _connected(server, security) as connection:
            return await connection.advertised_brokers()
    except (TimeoutError, ConnectionRefusedError):
        return None
    except _FAILURES as error:
        return _stated_reason(error, security) or await _other_protocol(server, security)


def _stated_reason(error: BaseException, security: Security) -> str | None:
    for cause in _causes(error):
        match cause:
            case ssl.SSLCertVerificationError() if cause.verify_code in _NAME_MISMATCH_CODES:
                return (
                    "has a certificate for another name; give --bus and the broker's advertised.listeners "
                    "a name that the certificate has"
                )
            case ssl.SSLCertVerificationError():
                return (
                    f"has a certificate that is not trusted ({cause.verify_message}); set "
                    f"{variable('ca_file')} to the authority that signed it, or renew it if it has expired"
                )
            case ssl.SSLError() if any(
                word in (cause.reason or "") for word in ("CERTIFICATE", "UNKNOWN_CA")
            ):
                return (
                    f"wants a client certificate that it trusts; set {variable('cert_file')} and "
                    f"{variable('key_file')} to one"
                )
            case errors.SaslAuthenticationFailed() if security.login:
                return (
                    f"refused the password of {security.login.username} for {security.login.mechanism}; "
                    f"check {variable('username')}, {variable('password')} (or its file) "
                    f"and {variable('mechanism')}"
                )
            case errors.UnsupportedSaslMechanismError() if security.login:
                return f"does not offer {security.login.mechanism}; change {variable('mechanism')}"
            case errors.IllegalSaslStateError():
                return f"takes no SASL login on this port; unset {variable('username')}, or use its SASL port"
    return None


async def _other_protocol(server: Server, security: Security) -> str | None:
    """A broker that expects another protocol just hangs up, as one that dies does. No secret is sent."""
    try:
        async with _connected(server, Security(security.tls)) as connection:
            offered = await connection.sasl_mechanisms(MECHANISMS[0])
        if offered and not security.login:
            return (
                f"wants a SASL login ({', '.join(offered)}); set {variable('username')} and "
                f"{variable('password_file')}"
            )
        return None
    except _FAILURES:
        speaks_the_other = await _answers(server, None if security.tls else ssl.create_default_context())
    if not speaks_the_other:
        return None
    if security.tls:
        return f"does not speak TLS on this port; use its TLS port, or unset {variable('tls')} and the files"
    return f"wants TLS; set {variable('tls')} to true, or {variable('ca_file')} for an authority of your own"


async def _answers(server: Server, tls: ssl.SSLContext | None) -> bool:
    try:
        async with _connected(server, Security(tls)):
            return True
    except _FAILURES as error:
        return _stated_reason(error, Security(tls)) is not None


@asynccontextmanager
async def _connected(server: Server, security: Security) -> AsyncIterator[internals.Probe]:
    async with asyncio.timeout(PROBE_TIMEOUT_S), internals.probe(server, security.client_settings()) as probe:
        yield probe


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _shown(server: Server) -> str:
    return f"{server[0]}:{server[1]}"
