"""The Python clients. They reach a cluster through a backend: `on_bus` or `over_http`."""
