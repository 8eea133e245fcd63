"""The HTTP API. A route parses, calls one function of api/operations, and returns.

Start with guard.py, which lists what happens to a request before its route runs, and then read deletion.py as an
example of routes. The other routes are in histories, capture, traces, stores, recall, rebuilding, outside,
migrations, portable, erasure_requests, oversight and liveness.

Users see the names and docstrings of routes and models, in /openapi.json. A route's name is its operation id.
"""
