"""Write a signed file of Portable Agent Memory, in its SDK's dialect.

Each item becomes one entry. Its parents are pointers: an episodic entry for each source event, without the text.
"""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import IO

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sourcekeep.errors import TooLarge
from sourcekeep.ledger.base.times import iso, iso_second
from sourcekeep.repair.formats import pam, pam_entries, pam_sdk
from sourcekeep.repair.formats.metadata import metadata_of
from sourcekeep.repair.formats.pam_decoding import MAX_BYTES
from sourcekeep.repair.formats.pam_entries import MAX_ENTRIES, PamEntry, to_tags
from sourcekeep.repair.formats.records import PRODUCER, JsonObject, Record, Source
from sourcekeep.version import __version__

_SIZE_ADVICE = "export one --subject at a time, or use --format vmig"


def write(records: Iterable[Record], out: IO[bytes], signer: Ed25519PrivateKey, now: float, model: str) -> None:
    """Write the records as one file, and name `model` as their writer.

    Raise TooLarge as soon as they pass one of the format's limits. What `out` then holds must be thrown away.
    """
    entries = _collect_entries(records, now)
    converted = _convert_for_sdk(entries, iso_second(now))
    components: dict[str, list[JsonObject]] = {component: [] for component in MAX_ENTRIES}
    for entry in converted:
        components[entry.component].append(entry.fields)

    root_hash = pam_entries.sdk_root_hash(converted)
    envelope = {
        "pam_version": "1.0",
        "schema_version": "1.0",
        "created_at": iso_second(now),
        "source_agent": {
            "name": PRODUCER,
            "model_family": model,
            "runtime": PRODUCER,
            "version": __version__,
        },
        "root_hash": root_hash,
        "signature": signer.sign(root_hash.encode()).hex(),
        "capability_tokens": [],
        **components,
        "metadata": {},
    }
    size = 0
    for piece in json.JSONEncoder(indent=1).iterencode(envelope):
        size += out.write(piece.encode())
    size += out.write(b"\n")
    _check_size(size)


def _collect_entries(records: Iterable[Record], now: float) -> dict[str, PamEntry]:
    """Return the records' entries by id. The format's limits bound how many are ever in memory."""
    entries: dict[str, PamEntry] = {}
    counts: Counter[str] = Counter()
    size = 0
    for record in records:
        for entry in _entries_of(record, now):
            if entry.id in entries:
                continue
            entries[entry.id] = entry
            counts[entry.component] += 1
            limit = MAX_ENTRIES[entry.component]
            if counts[entry.component] > limit:
                message = f"That makes more {entry.component} entries than the {limit:,} that PAM allows."
                raise TooLarge(message, _SIZE_ADVICE)
            size += len(json.dumps(entry.fields))
            _check_size(size)
    return entries


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise TooLarge(f"That makes a file of over {MAX_BYTES:,} bytes, the most that PAM's SDK reads.", _SIZE_ADVICE)


def _convert_for_sdk(entries: dict[str, PamEntry], now: str) -> list[PamEntry]:
    """Return the entries as the SDK accepts them, in the order given."""
    converted: dict[str, PamEntry] = {}
    new_ids: dict[str, str] = {}
    # An entry's id depends on the ids of its parents, so they are converted first.
    for entry in pam_entries.parents_first(entries):
        new_entry = pam_sdk.convert(entry, new_ids, now)
        converted[entry.id] = new_entry
        new_ids[entry.id] = new_entry.id
    return [converted[old_id] for old_id in entries]


def _entries_of(record: Record, now: float) -> list[PamEntry]:
    """Return a record's pointers, and then its own entry. A record that came from PAM goes back as it came."""
    if record.format == pam.FORMAT:
        return pam.entries_in(record.original)[::-1]
    if not record.text:
        return []
    pointers = [_pointer_entry(record, source, now) for source in record.sources]
    pointer_ids = [pointer.id for pointer in pointers]
    return [*pointers, _item_entry(record, pointer_ids, now)]


def _pointer_entry(record: Record, source: Source, now: float) -> PamEntry:
    time = _iso_or_now(source.time, now)
    metadata = {
        "user_id": record.subject or "",
        "history": source.history,
        pam.POINTER_TAG: source.id,
    }
    fields = {
        "created_at": time,
        "timestamp": time,
        "actor": source.speaker,
        "salience": 0.0,
        "tags": to_tags(metadata),
    }
    return pam_sdk.new_entry("episodic", fields)


def _item_entry(record: Record, pointer_ids: list[str], now: float) -> PamEntry:
    """Return an item's own entry. An embedded turn is an episode, and a fact or a note is a triple."""
    time = _iso_or_now(record.time, now)
    metadata = metadata_of(replace(record, fact=None))  # the fact is in the entry's own fields
    metadata["item"] = record.id
    fields: JsonObject = {"parent_ids": pointer_ids, "created_at": time}

    if record.origin == "embedded":
        fields["timestamp"] = time
        fields["actor"] = record.speaker
        fields["observation"] = record.text
        fields["event_type"] = "interaction"
        fields["tags"] = to_tags(metadata)
        return pam_sdk.new_entry("episodic", fields)

    if record.fact:
        fields["subject"], fields["predicate"], fields["object"] = record.fact
    else:
        fields["subject"] = record.subject
        fields["predicate"] = pam.NOTE
        fields["object"] = record.text
        metadata[pam.NOTE] = "true"
    fields["source_event_ids"] = pointer_ids
    fields["tags"] = to_tags(metadata)
    return pam_sdk.new_entry("semantic", fields)


def _iso_or_now(time: float | None, now: float) -> str:
    if time is None:
        return iso(now)
    return iso(time)
