"""The log of a server or a worker."""
