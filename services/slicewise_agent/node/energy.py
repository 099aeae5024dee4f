"""Shares out what each GPU draws among the attempts on it.

All that a GPU drew between two readings, its idle draw included, goes to the attempts that held it then,
in proportion to their shares of its compute. While it has none, the energy is nobody's.
"""

from dataclasses import dataclass

from slicewise.events.base import Place


@dataclass(frozen=True, slots=True)
class Reading:
    at_s: float
    counter_j: float | None
    power_w: float | None

    def joules_since(self, earlier: "Reading") -> float | None:
        # A counter that fell has started again.
        if (
            self.counter_j is not None
            and earlier.counter_j is not None
            and self.counter_j >= earlier.counter_j
        ):
            return self.counter_j - earlier.counter_j
        return None if earlier.power_w is None else earlier.power_w * (self.at_s - earlier.at_s)


@dataclass(slots=True)
class _Account:
    place: Place
    energy_j: float | None


class EnergyLedger:
    """Read an attempt's GPUs just before opening or closing its account."""

    def __init__(self) -> None:
        self._readings: dict[str, Reading] = {}
        self._accounts: dict[str, _Account] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._accounts

    def read(self, uuid: str, reading: Reading) -> None:
        earlier, self._readings[uuid] = self._readings.get(uuid), reading
        if not earlier or (drawn_j := reading.joules_since(earlier)) is None:
            return
        holders = [account for account in self._accounts.values() if uuid in account.place.gpus]
        held = sum(account.place.compute_share for account in holders)
        for account in holders:
            account.energy_j = (account.energy_j or 0) + drawn_j * account.place.compute_share / held

    def open(self, key: str, place: Place, saved_j: float | None) -> None:
        """An account that is open already is ahead of what was saved."""
        self._accounts.setdefault(key, _Account(place, saved_j))

    def energy_j(self, key: str) -> float | None:
        account = self._accounts.get(key)
        return account.energy_j if account else None

    def close(self, key: str) -> float | None:
        account = self._accounts.pop(key, None)
        return account.energy_j if account else None
