"""The HTTP API and the dashboard.

`server` accepts a request, `auth` finds its caller, and a route in `api` or `dashboard` answers it. Routes
read from `mirror`, a copy of the bus's compacted topics, and write to the bus. `shell` starts it all.
"""
