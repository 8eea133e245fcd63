"""The HTTP client.

Start with methods.py, which has what a user can call. client.py carries those methods out, blocking or awaiting.
"""
