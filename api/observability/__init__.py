"""The log of a server or a worker, in logs.py. Metrics and alerts are in api/health."""
