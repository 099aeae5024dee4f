"""Reads a service's monitoring pages."""

import httpx
from prometheus_client.parser import text_string_to_metric_families


def get(port, path):
    return httpx.get(f"http://127.0.0.1:{port}{path}", timeout=30, trust_env=False, verify=False)


def samples(port):
    return [
        s for family in text_string_to_metric_families(get(port, "/metrics").text) for s in family.samples
    ]


def value(port, name, **labels):
    found = (s.value for s in samples(port) if s.name == name and labels.items() <= s.labels.items())
    return next(found, None)
