"""Encrypts environments with NaCl's boxes: for a pool as they are submitted, and for an agent as they start.

A sealed value is the sender's public key and a box, in base64. In the box are the tenant's name, a NUL,
and the variables as compressed JSON. Compressed, they take no more room on the bus than they would in clear.
"""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Mapping
from functools import lru_cache

import orjson
from nacl.exceptions import CryptoError
from nacl.public import Box, PrivateKey, PublicKey

from slicewise.errors import BadInput
from slicewise.events.codec import validate
from slicewise.events.requests import MAX_REQUEST_BYTES, Submit
from slicewise.events.sealed import SEALED, array_part

_MAX_OPENED_BYTES = 4 * MAX_REQUEST_BYTES
"""A request in another encoding grows as UTF-8."""
_SENDERS_KEPT = 256
_DAMAGED = "its sealed environment is damaged; submit it again"


class Sealer:
    """For one recipient. It agrees on a key once, since that takes twenty times as long as sealing."""

    def __init__(self, public_key: str) -> None:
        own = PrivateKey.generate()
        self.public_key = public_key
        self._sender = bytes(own.public_key)
        try:
            self._box = Box(own, PublicKey(b64decode(public_key)))
        except (CryptoError, ValueError):
            raise BadInput(f"{public_key[:50]!r} is not a public key") from None

    def seal(self, env: Mapping[str, str], tenant: str) -> dict[str, str]:
        return self.seal_packed(zlib.compress(orjson.dumps(env), 1), tenant) | array_part(env)

    def seal_packed(self, packed: bytes, tenant: str) -> dict[str, str]:
        box = self._box.encrypt(b"%b\0%b" % (tenant.encode(), packed))
        return {SEALED: b64encode(self._sender + box).decode()}


class KeyPair:
    def __init__(self, private_key: bytes | None = None) -> None:
        self._private = PrivateKey.generate() if private_key is None else PrivateKey(private_key)
        self.public_key = b64encode(bytes(self._private.public_key)).decode()
        self._box_with = lru_cache(_SENDERS_KEPT)(lambda sender: Box(self._private, PublicKey(sender)))

    def open(self, env: Mapping[str, str], tenant: str) -> dict[str, str]:
        """One that is not sealed stays as it is."""
        if SEALED not in env:
            return dict(env)
        try:
            packed = self.open_packed(env, tenant)
            variables = orjson.loads(zlib.decompressobj().decompress(packed, _MAX_OPENED_BYTES))
        except (zlib.error, orjson.JSONDecodeError):
            raise BadInput(_DAMAGED) from None
        # Admission could not look inside.
        return validate(Submit, {"command": [""], "env": variables}).env | array_part(env)

    def open_packed(self, env: Mapping[str, str], tenant: str) -> bytes:
        try:
            sealed = b64decode(env[SEALED])
            content = self._box_with(sealed[: PublicKey.SIZE]).decrypt(sealed[PublicKey.SIZE :])
        except (CryptoError, ValueError):
            content = b""
        owner, _, packed = content.partition(b"\0")
        if owner != tenant.encode():
            raise BadInput(
                "its environment was sealed with a key that the pool no longer has, or for another tenant; "
                "submit it again"
            )
        return packed
