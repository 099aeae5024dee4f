"""The predictor: forecasts each attempt's memory from its telemetry."""
