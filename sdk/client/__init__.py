"""The HTTP client. Its methods are in operations.py."""
