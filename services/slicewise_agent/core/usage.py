"""What the samples of one attempt add up to."""

from dataclasses import dataclass

from slicewise.units import MAX_DURATION_S
from slicewise_agent.core.instructions import Measured


@dataclass(slots=True)
class Usage:
    used_mib: float = 0
    peak_mib: float = 0
    _peak_needed_mib: float = 0
    _utilisation_sum: float = 0
    _utilisation_count: int = 0
    # Elapsed seconds and progress, when that was first seen and when it last rose.
    _first: tuple[float, float] | None = None
    _last: tuple[float, float] | None = None

    def add(self, sample: Measured, elapsed_s: float) -> None:
        self.used_mib = sample.used_mib
        if sample.used_mib > self.peak_mib:
            self.peak_mib = sample.used_mib
        if (needed_mib := sample.used_mib - sample.cached_mib) > self._peak_needed_mib:
            self._peak_needed_mib = needed_mib
        if sample.utilisation is not None:
            self._utilisation_sum += sample.utilisation
            self._utilisation_count += 1
        if sample.progress is not None:
            # Progress that falls is a new phase, with a rate of its own.
            if not self._last or sample.progress < self._last[1]:
                self._first = self._last = elapsed_s, sample.progress
            elif sample.progress > self._last[1]:
                self._last = elapsed_s, sample.progress

    @property
    def spare_mib(self) -> float:
        """How much of the peak was only the allocator's cache."""
        return self.peak_mib - self._peak_needed_mib

    @property
    def utilisation(self) -> float | None:
        return self._utilisation_sum / self._utilisation_count if self._utilisation_count else None

    @property
    def progress_per_s(self) -> float | None:
        """From the first report on, so that neither start-up nor a resumed checkpoint distorts it."""
        if not (self._first and self._last) or self._last[0] <= self._first[0]:
            return None
        return (self._last[1] - self._first[1]) / (self._last[0] - self._first[0])

    @property
    def horizon_s(self) -> float | None:
        rate = self.progress_per_s
        return (
            min(self._last[0] + (1 - self._last[1]) / rate, MAX_DURATION_S) if rate and self._last else None
        )
