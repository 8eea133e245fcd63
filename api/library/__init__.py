"""The front that runs Sourcekeep inside a user's program: what `sourcekeep.open()` returns.

Start with local_ledger.py, whose methods are those of the HTTP client.
"""
