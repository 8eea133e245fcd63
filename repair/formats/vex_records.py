"""One line of a Vex file: its fields, the form in which it is hashed, and the way to and from a `Record`."""

import struct
from collections.abc import Mapping
from dataclasses import replace

from blake3 import blake3

from sourcekeep.errors import BadInput
from sourcekeep.ledger.base.times import iso
from sourcekeep.repair.formats import javascript
from sourcekeep.repair.formats.metadata import metadata_of, read_text, read_time, status_fields, with_metadata
from sourcekeep.repair.formats.records import PRODUCER, JsonObject, Record, VectorSpace

FORMAT = "vmig"
VERSION = "1.0.0"

# Vex hashes these fields first, in this order.
_STANDARD_FIELDS = (
    "id",
    "text",
    "vector",
    "model",
    "dims",
    "namespace",
    "agent_id",
    "metadata",
    "created_at",
    "source_store",
    "vex_version",
)

# Vex leaves a field out of a record's hash if every JavaScript object inherits its name. Anyone could add one.
_UNSIGNED_FIELDS = frozenset(
    {
        "constructor",
        "hasOwnProperty",
        "isPrototypeOf",
        "propertyIsEnumerable",
        "toLocaleString",
        "toString",
        "valueOf",
        "__proto__",
        "__defineGetter__",
        "__defineSetter__",
        "__lookupGetter__",
        "__lookupSetter__",
    }
)


def signed_form(members: Mapping[str, str]) -> str:
    """Return the text that Vex hashes for a record, given its members from `javascript.stringify_members`."""
    standard = [key for key in _STANDARD_FIELDS if key in members]
    others = [key for key in members if key not in _STANDARD_FIELDS and key not in _UNSIGNED_FIELDS]
    return javascript.join_members(members, order=standard + others)


class RootHasher:
    """Computes the hash that is signed: that of the records' hashes as a JSON array. The array is never built."""

    def __init__(self) -> None:
        self._hasher = blake3(b"[")
        self._separator = ""

    def add(self, record_hash: str) -> None:
        """Append the hash of the file's next record."""
        self._hasher.update(f'{self._separator}"{record_hash}"'.encode())
        self._separator = ","

    def result(self) -> str:
        """Return the root hash of the records that have been added."""
        closed = self._hasher.copy().update(b"]")
        return "blake3:" + closed.hexdigest()


def from_original(original: str, where: str = "") -> Record:
    """Return the record that a signed form holds. The record keeps that form, so it can be exported as it came."""
    record = from_fields(javascript.parse(original), where)
    return replace(record, format=FORMAT, original=original)


def from_fields(fields: JsonObject, where: str) -> Record:
    """Return the record that a parsed line holds, or raise BadInput with a message that begins with `where`."""
    problem = _find_problem(fields)
    if problem:
        raise BadInput(f"{where}: it is not a Vex record: {problem}.")

    metadata = fields.get("metadata") or {}
    ours = fields.get("source_store") == PRODUCER
    space = None
    if fields.get("vector"):
        model = read_text(fields.get("model")) or None
        fingerprint = None
        if ours:
            fingerprint = read_text(metadata.get("embedding_space")) or None
        space = VectorSpace(model, len(fields["vector"]), fingerprint)

    record = Record(
        id=read_text(str(fields["id"])),
        text=read_text(fields.get("text")),
        where=where,
        time=read_time(fields.get("created_at")),
        space=space,
    )
    return with_metadata(record, metadata, ours=ours)


def _find_problem(fields: JsonObject) -> str | None:
    """Return the first reason why these fields are not a Vex record, or None if they are one."""
    record_id = fields.get("id")
    if type(record_id) not in (str, int) or record_id == "":
        return "it needs an 'id'"

    text = fields.get("text")
    vector = fields.get("vector")
    has_only_vector = text is None and vector is not None
    if not isinstance(text, str) and not has_only_vector:
        return "it needs 'text' as a string, or a 'vector'"

    if vector is not None:
        if not isinstance(vector, list) or set(map(type, vector)) - {int, float}:
            return "'vector' must be a list of numbers"
        if fields.get("dims") not in (None, len(vector)):
            return f"'dims' is not the vector's length, {len(vector)}"

    if not isinstance(fields.get("metadata"), dict | None):
        return "'metadata' must be an object"
    return None


def to_fields(record: Record) -> JsonObject:
    """Return the fields of the line that exports a record."""
    if record.format == FORMAT:
        return _original_fields(record)

    metadata: JsonObject = metadata_of(record)
    fields: JsonObject = {
        "id": record.id,
        "text": record.text,
        "vector": None,
        "model": None,
        "dims": None,
        "namespace": None,
        "metadata": metadata,
        "created_at": None,
        "source_store": PRODUCER,
        "modality": "text",
        "vex_version": VERSION,
    }
    space = record.space
    if space is not None:
        fields["vector"] = list(struct.unpack(f"<{space.dimensions}f", record.vector))
        fields["model"] = space.model
        fields["dims"] = space.dimensions
        metadata["embedding_space"] = space.fingerprint
    if record.time is not None:
        fields["created_at"] = iso(record.time)
    return fields


def _original_fields(record: Record) -> JsonObject:
    """Return an imported record as it came, but with the subject and the status that it now has."""
    fields: JsonObject = {"vex_version": VERSION} | javascript.parse(record.original)
    metadata = fields.get("metadata") or {}
    changes: JsonObject = {}
    if str(metadata.get("user_id", "")) != record.subject:
        changes["user_id"] = record.subject
    if metadata.get("status") != record.status:
        changes |= status_fields(record)
    if changes:
        fields["metadata"] = metadata | changes
    return fields
