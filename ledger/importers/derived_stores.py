"""Recognise other products' derived memory, which cannot stand in for the history that it came from."""

import re
import shlex

from sourcekeep.ledger.importers.fields import Json, as_object

NOTES = "a Markdown notes file"
_VEX = "a Vex export"
_PAM = "a Portable Agent Memory file"
_MCP = "an MCP memory file"
_MEM0 = "a mem0 history database"
_MARKDOWN = re.compile(rb"\s*(?:#{1,6} |[-*] |---\r?\n)")


def kind_of_head(head: bytes) -> str | None:
    """Return what kind of binary store begins with these bytes, if any."""
    is_sqlite = head.startswith(b"SQLite format 3\0")
    if is_sqlite and b"memory_id" in head and b"new_memory" in head:
        return _MEM0
    if head.startswith(b"PAM\x01"):
        return _PAM
    is_cbor_map = b"\xa0" <= head[:1] <= b"\xbf"
    if is_cbor_map and b"pam_version" in head:
        return _PAM
    return None


def kind_of_json(data: Json) -> str | None:
    """Return what kind of store this JSON value belongs to, if any."""
    fields = as_object(data)
    if fields.get("type") == "_aim":
        return _MCP
    if fields.get("type") in ("entity", "relation") and fields.keys() & {"entityType", "relationType"}:
        return _MCP
    if "vex_version" in fields:
        return _VEX
    if "pam_version" in fields:
        return _PAM
    return None


def is_notes(name: str, head: bytes) -> bool:
    """Return whether a file is Markdown, by its name or by how it begins."""
    return name.lower().endswith((".md", ".markdown")) or bool(_MARKDOWN.match(head))


def refusal(kind: str, name: str) -> str:
    """Return why a store of this kind is not imported, with the commands that do take it."""
    file = shlex.quote(name)
    advice = f"Run `sourcekeep store adopt NAME {file}` to register it"
    if kind in (_VEX, _PAM):
        advice += f", or `sourcekeep store import NAME {file} --key KEY` to copy it in"
    return f"it is {kind}: derived memory, not raw history. {advice}"
