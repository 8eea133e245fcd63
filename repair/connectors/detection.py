"""Work out which kind of place a user's path or URL names, so that it can be adopted."""

import re
from pathlib import Path

from pydantic import ValidationError

from sourcekeep.errors import BadInput, NotFound, UsageError
from sourcekeep.ledger.base import decoding
from sourcekeep.ledger.base.validation import describe
from sourcekeep.repair.connectors.locations import Location

_HEAD_BYTES = 1 << 20
_QDRANT_MARKER = "meta.json"  # every folder of a local Qdrant has this file

# How a file of each kind begins. The first that matches wins.
_JSON_OBJECT = r"(?s)\s*\{.*"
_FILE_PATTERNS = {
    "mem0-history": r"SQLite format 3",
    "vmig": _JSON_OBJECT + r'"vex_version"',
    "mcp-memory": _JSON_OBJECT + r'"type"\s*:\s*"(?:entity|relation|_aim)"',
}
_OTHER_JSON = r'\s*(?:\[\s*)?\{\s*"'


def locate(where: str, kind: str | None, table: str | None, collection: str | None) -> Location:
    """Return the location that a path or a URL names.

    A URL's scheme decides its kind. A path's content decides, unless `kind` is given. The kind "mem0" also leaves it
    to the content, since mem0 keeps memories in several kinds of place.
    """
    path = None
    url = None
    if where.startswith(("postgres://", "postgresql://")):
        url = where
        kind = "pgvector"
    elif where.startswith(("http://", "https://")):
        url = where
        kind = "qdrant"
    else:
        path = _find_store(Path(where).expanduser().absolute())
        if kind in (None, "mem0"):
            kind = _detect_kind(path)

    if kind == "pgvector" and not table:
        raise UsageError("A database holds many tables.", "name one with --table")
    settings = {"kind": kind, "path": path, "url": url, "table": table, "collection": collection}
    try:
        return Location.model_validate(settings)
    except ValidationError as error:
        raise UsageError(f"That is no store to adopt: {describe(error)}.") from None


def _find_store(path: Path) -> Path:
    """Return the path itself or, for a folder of mem0's that holds no Qdrant, the history.db within it."""
    if not path.exists():
        raise NotFound(f"There is no file or folder {path}.")
    history = path / "history.db"
    if history.is_file() and not (path / _QDRANT_MARKER).exists():
        return history
    return path


def _detect_kind(path: Path) -> str:
    if path.is_dir():
        if (path / _QDRANT_MARKER).exists():
            return "qdrant"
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
