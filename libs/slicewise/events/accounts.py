"""Who the tenants are. Operators write `accounts`; gateways, admission and agents read it."""

from dataclasses import dataclass
from typing import Literal

from slicewise.errors import BadInput
from slicewise.events.base import Event, Name


@dataclass(frozen=True, slots=True)
class Token:
    sha256: str
    """The token itself is shown once, and never stored."""
    created_s: float

    @property
    def id(self) -> str:
        """By which it is listed and revoked."""
        return self.sha256[:8]


class Account(Event):
    """A tenant, in every pool."""

    type: Literal["account"] = "account"
    name: Name
    user: str | None = None
    """The Unix user that its jobs run as."""
    shares_user: bool = False
    """An operator has said that it may have the same user as another tenant."""
    operator: bool = False
    tokens: tuple[Token, ...] = ()
    max_priority: int = 0
    """The most that it may ask for through a gateway or its own topic. Operators may ask for any."""
    removed: bool = False
    """It is shut out. The record stays, so that the jobs that it left still run as `user` and no other."""

    def check_open(self) -> None:
        if self.removed:
            raise BadInput(f"tenant {self.name} has been removed; ask an operator to add it again")

    def check_priority(self, priority: int) -> None:
        """Priority counts before fair share, and preempts, so a tenant's own say is limited."""
        if priority > self.max_priority and not self.operator:
            raise BadInput(
                f"tenant {self.name} may ask for a priority of up to {self.max_priority}; give your other "
                "jobs a lower one, or ask an operator for a higher limit"
            )

    def route(self) -> tuple[str, str | None]:
        return "accounts", self.name
