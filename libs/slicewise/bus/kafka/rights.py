"""Asks a broker what this client may do, without doing it."""

from aiokafka.errors import GroupAuthorizationFailedError
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.coordination import FindCoordinatorRequest
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Schema, String

from slicewise.bus.kafka.acls import OPERATION_CODES, acl_set
from slicewise.bus.kafka.address import KafkaAddress
from slicewise.bus.kafka.clients import admin_client
from slicewise.bus.kafka.diagnosis import lacking_acl

_TEXT, _NUMBERS = String("utf-8"), Array(Int32)


class _Rights(Response):  # type: ignore[misc]
    """Metadata in version 8, the first to list rights, which aiokafka lacks."""

    API_KEY, API_VERSION = 3, 8
    _PARTITION = (("error", Int16), ("number", Int32), ("leader", Int32), ("epoch", Int32))
    _PARTITIONS = Array(*_PARTITION, ("replicas", _NUMBERS), ("in_sync", _NUMBERS), ("offline", _NUMBERS))
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster", _TEXT),
        ("controller", Int32),
        (
            "topics",
            Array(
                ("error", Int16),
                ("name", _TEXT),
                ("internal", Boolean),
                ("partitions", _PARTITIONS),
                ("rights", Int32),
            ),
        ),
        ("cluster_rights", Int32),
    )


class _Question(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION = _Rights.API_KEY, _Rights.API_VERSION
    RESPONSE_TYPE = _Rights
    SCHEMA = Schema(
        ("topics", Array(_TEXT)), ("create", Boolean), ("of_cluster", Boolean), ("of_topics", Boolean)
    )


class _AskRights(Request[_Question]):  # type: ignore[misc]
    API_KEY = _Rights.API_KEY

    def build(self, request_struct_class: type[_Question]) -> _Question:
        return request_struct_class(topics=None, create=False, of_cluster=False, of_topics=True)


async def require_rights(address: KafkaAddress, role: str) -> None:
    """Raises `Denied` unless this client may read and write the topics, and see the groups, of the role."""
    needed = acl_set(address.prefix, {role: ""}, {})
    async with admin_client(address) as admin:
        rights = {name: mask for _, name, _, _, mask in (await admin._send_request(_AskRights())).topics}
        for group in (acl.name for acl in needed if (acl.resource, acl.pattern) == ("group", "literal")):
            found = await admin._send_request(FindCoordinatorRequest(group, 0))
            if found.error_code == GroupAuthorizationFailedError.errno:
                raise GroupAuthorizationFailedError(group)
    for acl in needed:
        if acl.resource == "topic" and acl.operation in ("Read", "Write"):
            for name in filter(acl.covers, rights):
                if not rights[name] >> OPERATION_CODES[acl.operation] & 1:
                    raise lacking_acl(address, f"{acl.operation.lower()} the topic {name}")
