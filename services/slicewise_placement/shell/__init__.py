"""The service around the core: the bus, what clients are shown, and the metrics."""
