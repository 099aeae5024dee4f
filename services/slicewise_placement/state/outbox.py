"""The events that the core has decided to send."""

from slicewise.events.base import Event
from slicewise.events.reasons import Reason
from slicewise.events.status import Rejected
from slicewise_placement.state.clock import Clock


class Outbox:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.events: list[Event] = []

    def reject(self, origin: str, reason: Reason) -> None:
        now_s = self._clock.now_s
        self.events.append(Rejected(origin=origin, time_s=now_s, cause=reason.text, code=reason.code))

    def take(self) -> list[Event]:
        events, self.events = self.events, []
        return events
