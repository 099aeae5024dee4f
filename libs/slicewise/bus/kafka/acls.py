"""Who may do what on a broker: the least that each role needs, and how to grant it."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import ClusterAuthorizationFailedError, SecurityDisabled, for_code
from aiokafka.protocol.admin import CreateAclsRequest, DescribeAclsRequest, DescribeAclsRequest_v1

from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.clients import admin_client
from slicewise.bus.kafka.security import Denied
from slicewise.errors import Unavailable

_STATUS = "jobs nodes workloads tenants forecasts logs telemetry rejected"
_WINDOWS = "predictor-windows-changelog"
_CHANGING_ACCOUNTS = {("group", "Read"): "accounts", ("transactional-id", "Write"): "accounts"}

RIGHTS: dict[str, dict[tuple[str, str], str]] = {
    "admission": {
        ("topic", "Read"): "requests requests.* accounts keys",
        ("topic", "Write"): "inbox.* rejected requests requests.*",
        # Kafka has no narrower right for trimming what was read.
        ("topic", "Delete"): "requests requests.*",
        ("group", "Read"): "admission",
    },
    "placement": {
        ("topic", "Read"): "inbox.* state.* keys",
        ("topic", "Write"): "inbox.* state.* commands.* jobs nodes workloads tenants keys rejected",
        ("topic", "Delete"): "inbox.*",
        ("group", "Read"): "inbox.*",
        ("transactional-id", "Write"): "inbox.*",
    },
    "predictor": {
        ("topic", "Read"): f"telemetry {_WINDOWS}",
        ("topic", "Write"): f"inbox.* forecasts {_WINDOWS} rejected",
        ("group", "Read"): "predictor",
    },
    "agent": {
        ("topic", "Read"): "commands.* accounts jobs",
        ("topic", "Write"): "inbox.* telemetry logs rejected",
    },
    "gateway": {
        ("topic", "Read"): f"{_STATUS} requests accounts keys",
        ("topic", "Write"): "requests inbox.* accounts",
        **_CHANGING_ACCOUNTS,
    },
    "operator": {
        # `record` reads a pool's own topics, and `replay --to` writes telemetry.
        ("topic", "Read"): f"{_STATUS} requests accounts keys inbox.* state.* commands.*",
        ("topic", "Write"): "requests inbox.* accounts telemetry",
        ("group", "Describe"): "*",
        **_CHANGING_ACCOUNTS,
    },
}
"""By role, kind of resource and operation: names without the bus's prefix. A star ends a prefix."""
_OF_EVERY_ROLE = {("topic", "Describe"): "*", ("topic", "DescribeConfigs"): "*"}
"""To find the pools and to check the topics. These show names, offsets and settings, but no record."""

_KIND_CODES = {"topic": 2, "group": 3, "transactional-id": 5}
_PATTERN_CODES = {"literal": 3, "prefixed": 4}
OPERATION_CODES = {"Read": 3, "Write": 4, "Delete": 6, "Describe": 8, "DescribeConfigs": 10}
_ANY, _ALLOW = 1, 3


@dataclass(frozen=True)
class Acl:
    role: str
    principal: str
    operation: str
    resource: str
    pattern: str
    name: str

    def covers(self, name: str) -> bool:
        return name.startswith(self.name) if self.pattern == "prefixed" else name == self.name


def default_principal(role: str) -> str:
    return f"User:slicewise-{role}"


def acl_set(prefix: str, principals: Mapping[str, str], tenants: Mapping[str, str]) -> list[Acl]:
    """Both mappings give principals: of the roles, and of the tenants who produce straight to Kafka."""
    acls: list[Acl] = []
    for role, principal in principals.items():
        acls += _expanded(prefix, role, principal, RIGHTS[role] | _OF_EVERY_ROLE)
    for tenant, principal in tenants.items():
        acls += _expanded(prefix, "tenant", principal, {("topic", "Write"): f"requests.{tenant}"})
    return acls


def _expanded(prefix: str, role: str, principal: str, rights: Mapping[tuple[str, str], str]) -> Iterator[Acl]:
    for (resource, operation), names in rights.items():
        for name in names.split():
            pattern = "prefixed" if name.endswith("*") else "literal"
            yield Acl(role, principal, operation, resource, pattern, prefix + name.removesuffix("*"))


def _coded(acl: Acl) -> tuple[object, ...]:
    resource = _KIND_CODES[acl.resource], acl.name, _PATTERN_CODES[acl.pattern]
    return *resource, acl.principal, "*", OPERATION_CODES[acl.operation], _ALLOW


class _CreateMany(CreateAclsRequest):  # type: ignore[misc]
    """aiokafka's request carries one ACL. Kafka's takes any number, and grants all in one step."""

    def __init__(self, acls: Iterable[Acl]) -> None:
        self._creations = list(map(_coded, acls))

    def build(self, request_struct_class: type) -> object:
        return request_struct_class(self._creations)


class _DescribeAll(DescribeAclsRequest):  # type: ignore[misc]
    def __init__(self) -> None:
        """It asks in version 1, since aiokafka encodes version 2 wrongly."""

    def build(self, _: type) -> object:
        return DescribeAclsRequest_v1(_ANY, None, _ANY, None, None, _ANY, _ALLOW)


async def grant(address: KafkaAddress, acls: Sequence[Acl]) -> None:
    """Adds to what is there, and returns once every broker goes by it. Granting twice changes nothing."""
    async with admin_client(address) as admin:
        _check(address, await admin._send_request(_CreateMany(acls)))
        for broker in (await admin.describe_cluster())["brokers"]:
            while not await _in_force(admin, broker["node_id"]) >= set(map(_coded, acls)):
                await asyncio.sleep(0.05)


async def _in_force(admin: AIOKafkaAdminClient, broker: int) -> set[tuple[object, ...]]:
    response = await admin._send_request(_DescribeAll(), broker)
    return {(*resource, *entry) for *resource, entries in response.resources for entry in entries}


def _check(address: KafkaAddress, response: Any) -> None:
    for code, message in response.creation_responses:
        if code == SecurityDisabled.errno:
            raise Denied(
                f"Kafka at {address.servers} has no authorizer, so ACLs would protect nothing; set its "
                "authorizer.class.name to org.apache.kafka.metadata.authorizer.StandardAuthorizer"
            )
        if code == ClusterAuthorizationFailedError.errno:
            raise Denied(f"Kafka at {address.servers} lets only its admins grant ACLs; log in as one")
        if code:
            raise Unavailable(f"Kafka refused an ACL: {for_code(code).__name__} {message}")
