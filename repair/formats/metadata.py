"""The flat fields that say whose a record is and where it came from, and lenient readers for a file's values.

Vex carries these fields in a record's `metadata`, and Portable Agent Memory in an entry's tags.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sourcekeep.errors import BadInput
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.importers.fields import name_of, time_of
from sourcekeep.repair.formats.records import Fact, Record, Source

_FACT_FIELDS = ("fact_subject", "fact_predicate", "fact_object")
_PAST_STATUSES = ("superseded", "contradicted")


def metadata_of(record: Record) -> dict[str, str]:
    """Return the fields that describe a record. Those that are empty or have their default are left out."""
    metadata = {"user_id": record.subject, "history": record.history}
    if record.sources:
        metadata["source_ids"] = json.dumps(record.source_ids, ensure_ascii=False)
    metadata["origin"] = record.origin
    metadata["speaker"] = record.speaker
    if record.fact:
        metadata.update(zip(_FACT_FIELDS, record.fact, strict=True))
    metadata["qualifier"] = record.qualifier
    metadata |= status_fields(record)
    return {name: value for name, value in metadata.items() if value}


def status_fields(record: Record) -> dict[str, str]:
    """Return the fields which say that a record is no longer current, and since when."""
    fields = {}
    if record.status != "current":
        fields["status"] = record.status
    if record.valid_to:
        fields["valid_to"] = iso(record.valid_to)
    return fields


def with_metadata(record: Record, metadata: Mapping[str, Any], *, ours: bool) -> Record:
    """Return the record with what its metadata says. This is the reverse of `metadata_of`.

    Unless the file is `ours`, only `user_id`, `history`, `source_ids` and the status mean what we mean by them.
    """
    user_id = metadata.get("user_id")
    subject = _read_name(user_id)
    if subject is None and user_id and str(user_id).strip():
        raise BadInput(f"{record.where}: 'user_id' must be a name or a whole number.")

    history = _read_name(metadata.get("history"))
    sources: tuple[Source, ...] = ()
    source_ids = _read_ids(metadata.get("source_ids"))
    if source_ids:
        history = history or ""
        sources = tuple(Source(history, source_id, record.time) for source_id in source_ids)

    record = replace(record, subject=subject, history=history, sources=sources)
    status = metadata.get("status")
    if status in _PAST_STATUSES:
        record = replace(record, status=status, valid_to=read_time(metadata.get("valid_to")))
    if not ours:
        return record

    return replace(
        record,
        origin=read_text(metadata.get("origin")),
        speaker=read_text(metadata.get("speaker")),
        fact=read_fact(metadata, _FACT_FIELDS),
        qualifier=read_text(metadata.get("qualifier")),
    )


def read_text(value: object) -> str:
    """Return a value as text that can be stored, or "" if it is not a string.

    JSON can spell half of a surrogate pair, which UTF-8 cannot. Such a half becomes the replacement character.
    """
    if not isinstance(value, str):
        return ""
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def read_fact(fields: Mapping[str, Any], names: tuple[str, str, str]) -> Fact | None:
    """Return the fact that the three named fields hold, or None if one of them is blank."""
    subject, predicate, value = (read_text(fields.get(name)) for name in names)
    if subject.strip() and predicate.strip() and value.strip():
        return subject, predicate, value
    return None


def read_time(value: object) -> float | None:
    """Return a value as a Unix time. One that is not understood counts as no time, which is the stricter case."""
    try:
        return time_of(value)
    except ValueError:
        return None


def _read_name(value: object) -> str | None:
    try:
        return read_text(name_of(value, "")) or None
    except ValueError:
        return None


def _read_ids(value: object) -> list[str]:
    """Return the valid ids in a list, which may be written as JSON text."""
    try:
        if isinstance(value, str):
            value = json.loads(value)
        if not isinstance(value, list):
            return []
        return [name for name in map(_read_name, value) if name]
    except (ValueError, RecursionError):
        return []
