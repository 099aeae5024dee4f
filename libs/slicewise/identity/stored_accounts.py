"""Reads the records of `accounts`. One that cannot be read shuts its tenant out."""

from contextlib import suppress

from slicewise.errors import BadInput
from slicewise.events.accounts import Account
from slicewise.events.codec import Decoder

_decode = Decoder[Account](Account)


class UnreadableAccount(Account):
    """It has no tokens, and its user is unknown. It is never written."""

    removed: bool = True

    def check_open(self) -> None:
        raise BadInput(
            f"the account of tenant {self.name} cannot be read, so it is shut out; upgrade slicewise, "
            f"or have an operator replace the account with `slicewise tenant add {self.name}`"
        )


def read_account(key: str, value: bytes) -> Account:
    with suppress(BadInput):
        if (account := _decode(value)).name == key:
            return account
    return UnreadableAccount.model_construct(name=key)
