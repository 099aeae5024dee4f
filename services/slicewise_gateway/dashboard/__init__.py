"""The dashboard: the page at `/`, and its data under `/v1/dashboard`."""
