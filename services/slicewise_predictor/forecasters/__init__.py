"""Forecasters of an attempt's peak memory, one per file."""

from collections.abc import Callable

from slicewise_predictor.forecasters.base import Forecaster
from slicewise_predictor.forecasters.default import DefaultForecaster
from slicewise_predictor.forecasters.linear import LinearForecaster

FORECASTERS: dict[str, Callable[[float], Forecaster]] = {
    "default": DefaultForecaster,
    "linear": lambda _: LinearForecaster(),
}
"""Each is made from what a restart costs, in seconds."""
