"""`kafka://HOST:PORT[,HOST:PORT...][?prefix=slicewise.]`"""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl

from slicewise.errors import BadInput, suggest

DEFAULT_PREFIX = "slicewise."


@dataclass(frozen=True)
class KafkaAddress:
    servers: str
    prefix: str = DEFAULT_PREFIX

    @classmethod
    def parse(cls, address: str) -> "KafkaAddress":
        servers, _, query = address.removeprefix("kafka://").partition("?")
        if "@" in address or re.search("(password|user(name)?)=", query, re.IGNORECASE):
            raise BadInput(
                "a Kafka address shows in logs, so it takes no login; "
                "set SLICEWISE_KAFKA_USERNAME and SLICEWISE_KAFKA_PASSWORD_FILE"
            )
        servers = servers.rstrip("/")
        for server in servers.split(","):
            found = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", server)
            if not found or not 0 < int(found[1]) < 2**16:
                raise BadInput("a Kafka address needs a host and a port, as in kafka://localhost:9092")
        options = dict(parse_qsl(query, keep_blank_values=True))
        prefix = options.pop("prefix", DEFAULT_PREFIX)
        for name in options:
            raise BadInput(f"unknown option {name!r} in the bus's address; {suggest(name, ['prefix'])}")
        if not re.fullmatch(r"[A-Za-z0-9._-]{1,100}", prefix):
            raise BadInput(f"the topic prefix {prefix!r} must be letters, digits, '.', '-' and '_'")
        return cls(servers, prefix)

    def hosts_and_ports(self) -> list[tuple[str, int]]:
        parts = (server.rpartition(":") for server in self.servers.split(","))
        return [(host.strip("[]"), int(port)) for host, _, port in parts]

    def __str__(self) -> str:
        return f"kafka://{self.servers}" + ("" if self.prefix == DEFAULT_PREFIX else f"?prefix={self.prefix}")
