"""The names that a process gives its PostgreSQL sessions, by which other processes tell whose they are.

They are the sessions' application_name. A pooler may add to the end of one, so only its beginning is compared.
"""

import secrets

LEASE_PATTERN = "^sourcekeep lease [0-9a-f]+"
HEARTBEAT_SUFFIX = " heartbeat"  # follows the lease's name
OUTSIDE_ANY_LEASE = "sourcekeep sink"


def new_lease_name() -> str:
    """Return a name that matches LEASE_PATTERN, and that no other process has."""
    return f"sourcekeep lease {secrets.token_hex(8)}"
