"""Work out which kind of place a user's path or URL names, so that it can be adopted."""

import re
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from sourcekeep.errors import BadInput, NotFound, UsageError
from sourcekeep.ledger.base import decoding
from sourcekeep.ledger.base.validation import describe
from sourcekeep.plugins import PLUGIN_ERRORS
from sourcekeep.repair.connectors import registry
from sourcekeep.repair.connectors.locations import Location

_HEAD_BYTES = 1 << 20
_URL_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://")
_KINDS_BY_SCHEME = {"postgres": "pgvector", "postgresql": "pgvector", "http": "qdrant", "https": "qdrant"}

# How a file begins, for the kinds whose connectors do not detect it. The first that matches wins.
_JSON_OBJECT = r"(?s)\s*\{.*"
_FILE_PATTERNS = {
    "mem0-history": r"SQLite format 3",
    "vmig": _JSON_OBJECT + r'"vex_version"',
    "mcp-memory": _JSON_OBJECT + r'"type"\s*:\s*"(?:entity|relation|_aim)"',
}
_OTHER_JSON = r'\s*(?:\[\s*)?\{\s*"'


def locate(where: str, kind: str | None, table: str | None, collection: str | None) -> Location:
    """Return the location that a path or a URL names, with the name of its collection if it has one.

    Unless `kind` is given, a URL's scheme or a path's content decides it. The kind "mem0" also leaves it to them, since
    mem0 keeps memories in several kinds of place.
    """
    if kind == registry.MEM0:
        kind = None
    path = None
    url = None
    if scheme := _URL_SCHEME.match(where):
        url = where
        kind = kind or _KINDS_BY_SCHEME.get(scheme[1])
    else:
        path = _find_store(Path(where).expanduser().absolute(), kind)
        kind = kind or _detect_kind(path)

    _require_known(kind)
    if kind == "pgvector" and not table:
        raise UsageError("A database holds many tables.", "name one with --table, or give --format langgraph")
    settings = {"kind": kind, "path": path, "url": url, "table": table, "collection": collection}
    try:
        location = Location.model_validate(settings)
    except ValidationError as error:
        raise UsageError(f"That is no store to adopt: {describe(error)}.") from None
    return with_collection(location)


def with_collection(location: Location) -> Location:
    """Return the location with its collection named, so that a second one at the same address changes nothing."""
    connector = location.connector
    if location.collection or connector is None or connector.container != "collection":
        return location
    with location.open("read", "The adopted store") as opened:
        chosen = getattr(opened, "collection", None)
    return location.model_copy(update={"collection": chosen})


def _require_known(kind: str | None) -> None:
    if kind and (registry.find(kind) or registry.failure_of(kind)):
        return
    formats = ", ".join([registry.MEM0, *registry.all_connectors()])
    raise UsageError("No connector reads that kind of store.", f"give --format, as one of {formats}")


def _find_store(path: Path, kind: str | None) -> Path:
    """Return the path itself or, for a folder of mem0's that holds no store of vectors, the history.db within it."""
    if not path.exists():
        raise NotFound(f"There is no file or folder {path}.")
    history = path / "history.db"
    if not history.is_file():
        return path
    if kind == "mem0-history" or not (kind or _ask_connectors(path)):
        return history
    return path


def _ask_connectors(path: Path) -> str | None:
    """Return the first kind whose connector recognises the path. One that fails at it does not recognise it."""
    for kind, connector in registry.all_connectors().items():
        with suppress(*PLUGIN_ERRORS):
            if connector.detect and connector.detect(path):
                return kind
    return None


def _detect_kind(path: Path) -> str:
    if recognised := _ask_connectors(path):
        return recognised
    if path.is_dir():
        return "markdown"

    head = _read_head(path)
    for kind, pattern in _FILE_PATTERNS.items():
        if re.match(pattern, head):
            return kind
    is_binary = "\0" in head
    if is_binary or re.match(_OTHER_JSON, head):
        raise BadInput(
            f"{path} is not a mem0 store, an MCP memory file, a notes file or a .vmig.jsonl.",
            "if it is a history: sourcekeep ingest FILE; if it is a .pam: sourcekeep store import NAME FILE",
        )
    return "markdown"


def _read_head(path: Path) -> str:
    with path.open("rb") as stream:
        data = stream.read(_HEAD_BYTES)
    # The patterns are ASCII, so a byte that does not decode changes nothing here.
    encoding = decoding.encoding_of(data, decoding.UNICODE)
    return decoding.marked_text(data, encoding)
