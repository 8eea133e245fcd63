"""Tell whether two paths or two URLs lead to the same place, and take the credentials out of a URL."""

import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

_CREDENTIAL_PARAMETER = re.compile(r"\b(?:user|password)=(?:'[^']*'|[^\s&]*)")
_DEFAULT_PORTS = {"postgresql": 5432, "http": 80, "https": 443}
_LOOPBACK_NAMES = ("localhost", "::1")
# The parameters of a PostgreSQL URL that change how it connects, and not where to.
_NEUTRAL_PARAMETERS = ("user", "pass", "ssl", "connect_timeout", "application_name", "keepalives", "channel_binding")


class _Endpoint(NamedTuple):
    scheme: str
    host: str
    port: int | None
    path: str
    parameters: frozenset[tuple[str, str]]


def without_credentials(address: str) -> str:
    """Return a URL or a connection string without its user and password."""
    address = _CREDENTIAL_PARAMETER.sub("", address)
    if "://" not in address:
        return address
    user_and_password, _, _ = urlsplit(address).netloc.rpartition("@")
    return address.replace(f"{user_and_password}@", "", 1)


def implied_port(url: str) -> int | None:
    """Return the port that a URL's scheme stands for, or None if the URL names a port or has no known scheme."""
    parts = urlsplit(url)
    if parts.port:
        return None
    return _DEFAULT_PORTS.get(parts.scheme)


def is_same_path(first: Path, second: Path) -> bool:
    """Tell whether two paths name one file or folder, which need not exist."""
    first = first.expanduser()
    second = second.expanduser()
    try:
        return first.samefile(second)
    except OSError:
        return first.resolve() == second.resolve()


def is_same_url(first: str, second: str) -> bool:
    """Tell whether two URLs differ only in spelling or credentials. No name is looked up."""
    if not first or not second:
        return False
    try:
        return _endpoint(first) == _endpoint(second)
    except ValueError:  # It is malformed, or names several hosts.
        return first == second


def _endpoint(url: str) -> _Endpoint:
    parts = urlsplit(url)
    scheme = parts.scheme
    if scheme == "postgres":
        scheme = "postgresql"
    host = parts.hostname or ""
    if host in _LOOPBACK_NAMES:
        host = "127.0.0.1"
    port = parts.port or _DEFAULT_PORTS.get(scheme)
    path = without_credentials(parts.path).rstrip("/")
    parameters = {(name, value) for name, value in parse_qsl(parts.query) if not name.startswith(_NEUTRAL_PARAMETERS)}
    return _Endpoint(scheme, host, port, path, frozenset(parameters))
