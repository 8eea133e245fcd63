"""Write a signed file of Portable Agent Memory, in its SDK's dialect.

Each item becomes one entry. Its parents are pointers: an episodic entry for each source event, without the text.
"""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sourcekeep.errors import TooLarge, UsageError
from sourcekeep.ledger.base.times import iso, iso_second
from sourcekeep.repair.formats import pam, pam_entries, pam_sdk, pam_status, pam_tokens
from sourcekeep.repair.formats.metadata import metadata_of
from sourcekeep.repair.formats.pam_decoding import MAX_BYTES
from sourcekeep.repair.formats.pam_entries import MAX_ENTRIES, PamEntry, to_tags
from sourcekeep.repair.formats.pam_scopes import Scope
from sourcekeep.repair.formats.pam_tokens import Grant
from sourcekeep.repair.formats.records import PRODUCER, JsonObject, Record, Source
from sourcekeep.version import __version__

_SIZE_ADVICE = "export one --subject at a time, or use --format vmig"


@dataclass(frozen=True)
class Header:
    """What a file says besides its entries."""

    now: float
    model: str  # the writer of its items
    grant: Grant | None = None  # for its capability token


class Written(NamedTuple):
    """What came of writing a file."""

    token: JsonObject | None
    out_of_scope: int  # records that were left out


def write(records: Iterable[Record], out: IO[bytes], signer: Ed25519PrivateKey, header: Header) -> Written:
    """Write the records as one file. With a grant, write only what its scope needs, and add its token.

    Raise TooLarge as soon as they pass one of the format's limits. What `out` then holds must be thrown away.
    """
    now = iso_second(header.now)
    entries = _convert_for_sdk(_collect_entries(records, header.now), now)
    grant = header.grant
    if grant is None:
        _write_envelope(entries, [], out, signer, header)
        return Written(token=None, out_of_scope=0)

    disclosed = _disclose(entries, grant.scope)
    out_of_scope = _count_memory(entries) - _count_memory(disclosed)
    disclosed.append(pam_tokens.notice(grant, now))
    token = pam_tokens.issue(grant, signer, pam_entries.sdk_root_hash(disclosed), header.now)
    _write_envelope(disclosed, [token], out, signer, header)
    return Written(token, out_of_scope)


def _write_envelope(
    entries: list[PamEntry], tokens: list[JsonObject], out: IO[bytes], signer: Ed25519PrivateKey, header: Header
) -> None:
    components: dict[str, list[JsonObject]] = {component: [] for component in MAX_ENTRIES}
    for entry in entries:
        components[entry.component].append(entry.fields)
    for component, listed in components.items():
        _check_count(component, len(listed))

    root_hash = pam_entries.sdk_root_hash(entries)
    envelope = {
        "pam_version": "1.0",
        "schema_version": "1.0",
        "created_at": iso_second(header.now),
        "source_agent": {
            "name": PRODUCER,
            "model_family": header.model,
            "runtime": PRODUCER,
            "version": __version__,
        },
        "root_hash": root_hash,
        "signature": signer.sign(root_hash.encode()).hex(),
        "capability_tokens": tokens,
        **components,
        "metadata": {},
    }
    size = 0
    for piece in json.JSONEncoder(indent=1).iterencode(envelope):
        size += out.write(piece.encode())
    size += out.write(b"\n")
    _check_size(size)


def _disclose(entries: list[PamEntry], scope: Scope) -> list[PamEntry]:
    """Return the entries within the scope, with their ancestors, without which the file would not verify.

    A token hides nothing from whoever opens the file, so the other entries must not be in it.
    """
    needed_ids = {entry.id for entry in entries if pam.is_memory(entry) and scope.covers(entry)}
    if entries and not needed_ids:
        raise UsageError("Nothing was exported: the token's scope covers no item.", "widen --scope")

    by_id = {entry.id: entry for entry in entries}
    for entry in reversed(pam_entries.parents_first(by_id)):
        if entry.id in needed_ids:
            needed_ids.update(entry.links)
    return [entry for entry in entries if entry.id in needed_ids]


def _count_memory(entries: list[PamEntry]) -> int:
    return sum(1 for entry in entries if pam.is_memory(entry))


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
            _check_count(entry.component, counts[entry.component])
            size += len(json.dumps(entry.fields))
            _check_size(size)
    return entries


def _check_count(component: str, count: int) -> None:
    limit = MAX_ENTRIES[component]
    if count > limit:
        raise TooLarge(f"That makes more {component} entries than the {limit:,} that PAM allows.", _SIZE_ADVICE)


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
    """Return a record's pointers, and then its own entry. One from PAM goes back as it came, but for its status."""
    if record.format == pam.FORMAT:
        own, *cited = pam.entries_in(record.original)
        return [*reversed(cited), pam_status.marked(own, record)]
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
    entry = pam_status.marked(PamEntry("semantic", fields), record)
    return pam_sdk.new_entry("semantic", entry.fields)


def _iso_or_now(time: float | None, now: float) -> str:
    if time is None:
        return iso(now)
    return iso(time)
