"""Tell from its content what kind of store a path or an address is."""

import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sourcekeep.errors import BadInput, NotFound, UsageError
from sourcekeep.ledger.base import decoding
from sourcekeep.ledger.base.validation import describe
from sourcekeep.repair.connectors.locations import Location

_STARTS = r"(?s)\s*\{.*"
_SIGNS = {
    "mem0-history": r"SQLite format 3",
    "vmig": _STARTS + r'"vex_version"',
    "mcp-memory": _STARTS + r'"type"\s*:\s*"(?:entity|relation|_aim)"',
}


def locate(where: str, kind: str | None, table: str | None, collection: str | None) -> Location:
    place: dict[str, Any]
    if re.match(r"(?:postgres(?:ql)?|https?)://", where):
        place = {"url": where, "kind": "pgvector" if where.startswith("postgres") else "qdrant"}
    else:
        path = _within(Path(where).expanduser().absolute())
        place = {"path": path, "kind": _format(path) if kind in (None, "mem0") else kind}
    if place["kind"] == "pgvector" and not table:
        raise UsageError("A database holds many tables.", "name one with --table")
    try:
        return Location(**place, table=table, collection=collection)
    except ValidationError as error:
        raise UsageError(f"That is no store to adopt: {describe(error)}.") from None


def _within(path: Path) -> Path:
    if not path.exists():
        raise NotFound(f"There is no file or folder {path}.")
    return path / "history.db" if (path / "history.db").is_file() and not (path / "meta.json").exists() else path


def _format(path: Path) -> str:
    if path.is_dir():
        return "qdrant" if (path / "meta.json").exists() else "markdown"
    with path.open("rb") as stream:
        data = stream.read(1 << 20)
    # The signs are ASCII, so a byte that does not decode changes nothing here.
    head = decoding.marked_text(data, decoding.encoding_of(data, decoding.UNICODE))
    if kind := next((kind for kind, sign in _SIGNS.items() if re.match(sign, head)), None):
        return kind
    if "\0" in head or re.match(r'\s*(?:\[\s*)?\{\s*"', head):
        raise BadInput(
            f"{path} is not a mem0 store, an MCP memory file, a notes file or a .vmig.jsonl.",
            "if it is a history: sourcekeep ingest FILE; if it is a .pam: sourcekeep store import NAME FILE",
        )
    return "markdown"
