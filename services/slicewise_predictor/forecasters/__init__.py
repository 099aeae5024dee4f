"""Forecasters of an attempt's peak memory, one per file."""

from collections.abc import Callable

from slicewise_predictor.forecasters.base import Forecaster
from slicewise_predictor.forecasters.linear import LinearForecaster

FORECASTERS: dict[str, Callable[[], Forecaster]] = {"default": LinearForecaster, "linear": LinearForecaster}
