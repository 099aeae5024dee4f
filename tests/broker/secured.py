"""A broker with TLS, SASL and the authorizer, and a port for each way to reach it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from slicewise.bus.kafka.security import variable
from tests.broker import JarBroker, free_port, unstarted_broker

_PROTOCOLS = {"SASL_SSL": "SASL_SSL", "MUTUAL": "SSL", "SASL_PLAINTEXT": "SASL_PLAINTEXT", "MISNAMED": "SSL"}
_MODULE = "org.apache.kafka.common.security.{}LoginModule required{};"


def password_of(user: str) -> str:
    return f"secret-of-{user}"


@dataclass
class SecuredBroker:
    """`admin` may do anything, and so may whoever uses the plain port, where brokers meet."""

    broker: JarBroker
    ports: dict[str, int]
    authority: trustme.CA
    ca_file: Path

    def address(self, listener: str = "SASL_SSL", prefix: str = "slicewise.") -> str:
        return f"kafka://127.0.0.1:{self.ports[listener]}?prefix={prefix}"

    def variables(self, user: str | None, **changes: object) -> dict[str, str]:
        login = {"username": user, "password": password_of(user)} if user else {}
        settings = {"ca_file": self.ca_file, **login, **changes}
        return {variable(name): str(value) for name, value in settings.items()}


def write_identity(authority: trustme.CA, path: Path, name: str) -> Path:
    """A key and its certificate in one file. Java reads keys only as PKCS #8."""
    leaf = authority.issue_cert(name, common_name=name)
    key = serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    path.write_bytes(key.private_bytes(*form) + b"".join(pem.bytes() for pem in leaf.cert_chain_pems))
    return path


@contextmanager
def secured_broker(folder: Path, users: list[str]) -> Iterator[SecuredBroker]:
    authority, ca_file = trustme.CA(), folder / "ca.pem"
    authority.cert_pem.write_to_path(ca_file)
    ports = {name: free_port() for name in _PROTOCOLS}
    with unstarted_broker() as broker:
        for name, port in ports.items():
            host = "localhost" if name == "MISNAMED" else "127.0.0.1"
            broker.add_listener(name, _PROTOCOLS[name], port, f"{host}:{port}")
        broker.settings |= {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": write_identity(authority, folder / "broker.pem", "127.0.0.1"),
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": ca_file,
            "ssl.principal.mapping.rules": "RULE:^.*CN=([^,]+).*$/$1/,DEFAULT",
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.sasl_ssl.sasl.enabled.mechanisms": "SCRAM-SHA-512,SCRAM-SHA-256,PLAIN",
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": _MODULE.format("scram.Scram", ""),
            "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": _MODULE.format("scram.Scram", ""),
            "listener.name.sasl_ssl.plain.sasl.jaas.config": _MODULE.format(
                "plain.Plain", f' user_admin="{password_of("admin")}"'
            ),
            "listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config": _MODULE.format("scram.Scram", ""),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:admin;User:ANONYMOUS",
        }
        for bits, user in [(256, "admin"), *((512, user) for user in ("admin", *users))]:
            broker.format_options += [
                "--add-scram",
                f"SCRAM-SHA-{bits}=[name={user},password={password_of(user)}]",
            ]
        broker.start()
        yield SecuredBroker(broker, ports | {"PLAINTEXT": broker.port}, authority, ca_file)
