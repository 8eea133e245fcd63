"""Read and verify Portable Agent Memory (PAM), in its SDK's dialect or its specification's.

The signature covers the entries alone, and in the SDK's dialect not even their order. So nothing is taken from the
envelope (`created_at`, `source_agent`, `metadata`) but its capability tokens, which have signatures of their own.
Entries are put in order by time and id.

A *pointer* is an episodic entry of ours that names a source event and holds none of its text.
"""

import json
from collections.abc import Callable
from dataclasses import replace
from graphlib import CycleError
from typing import NamedTuple

from sourcekeep.errors import TooLarge
from sourcekeep.repair.formats import pam_access, pam_decoding, pam_entries, pam_sdk, pam_status, pam_tokens
from sourcekeep.repair.formats.metadata import read_fact, read_text, read_time, with_metadata
from sourcekeep.repair.formats.pam_access import FileTokens, NotGranted
from sourcekeep.repair.formats.pam_entries import MAX_ENTRIES, TRIPLE_FIELDS, PamEntry
from sourcekeep.repair.formats.pam_tokens import Grant
from sourcekeep.repair.formats.records import JsonObject, Record, earliest
from sourcekeep.repair.formats.trust import NotAuthentic, Trust, hash_text

FORMAT = "pam"
NOTE = "note"  # the predicate, and the tag, of a semantic entry that carries a note of ours
POINTER_TAG = "event"  # the tag that holds the id of a pointer's event
_NO_EXPORT = "no_export"  # in an `original`: its token does not let it be exported

_EntriesByPlace = dict[str, PamEntry]  # a place is how messages name an entry, such as "FILE: semantic[3]"


class Reading(NamedTuple):
    """What came of reading a file."""

    signed: bool
    grants: list[Grant]  # of the capability tokens that counted; empty if the file is governed by none
    out_of_scope: int  # records that none of them covers


def recognises(data: bytes) -> bool:
    """Tell whether a file looks like PAM. The caller must have ruled out Vex, whose text may hold these words."""
    return pam_decoding.is_cbor(data) or b'"pam_version"' in data or b'"source_agent"' in data


def read(data: bytes, name: str, trust: Trust, now: float, keep: Callable[[Record], None]) -> Reading:
    """Verify the whole file and its capability tokens, then hand each record that they allow to `keep`."""
    envelope = pam_decoding.decode(data)
    sdk = "components" not in envelope  # the SDK puts the five components in the envelope itself
    entries = _read_entries(envelope, name, sdk=sdk)
    _check_graph(entries)
    for where, entry in entries.items():
        if entry.id != pam_entries.content_id(entry.fields, sdk=sdk):
            raise NotAuthentic(f"{where} does not have the id of its content")
    root_hash = _root_hash(envelope, entries, sdk=sdk)
    signed = _check_signature(envelope, root_hash, trust)

    needs_token = any(map(pam_tokens.is_notice, entries.values()))
    file_tokens = FileTokens(envelope.get("capability_tokens"), needs_token, root_hash)
    grants = pam_access.valid_grants(file_tokens, trust, now)

    records = _to_records(entries)
    allowed = records
    if grants:
        allowed = _within_scope(records, grants)
    for record in allowed:
        keep(record)
    return Reading(signed, grants, out_of_scope=len(records) - len(allowed))


def from_original(original: str, where: str = "") -> Record:
    """Return the record whose `original` this is."""
    entry = pam_status.unmarked(entries_in(original)[0])
    fields = entry.fields
    tags = pam_entries.from_tags(entry)
    timestamp = read_time(fields.get("timestamp"))
    created_at = read_time(fields.get("created_at"))
    record = Record(
        id=entry.id,
        text=pam_entries.text_of(entry),
        where=where,
        time=earliest(timestamp, created_at),
        format=FORMAT,
        original=original,
    )
    record = with_metadata(record, tags, ours=True)
    if entry.component != "semantic":
        return replace(record, speaker=read_text(fields.get("actor")))
    if "user_id" in tags and NOTE in tags:
        return replace(record, text=read_text(fields.get("object")))
    return replace(record, fact=read_fact(fields, TRIPLE_FIELDS))


def entries_in(original: str) -> list[PamEntry]:
    """Return the entries in a record's `original`: its own, and then the pointers that it cites."""
    return [PamEntry(stored["component"], stored["entry"]) for stored in json.loads(original)]


def may_be_exported(original: str) -> bool:
    """Tell whether a record may leave again. It may not if it came under a token without the permission `export`."""
    own, *_ = json.loads(original)
    return not own.get(_NO_EXPORT)


def is_memory(entry: PamEntry) -> bool:
    """Tell whether an entry is memory, and not a pointer or a notice of ours."""
    return not _is_pointer(entry) and not pam_tokens.is_notice(entry)


def _within_scope(records: list[Record], grants: list[Grant]) -> list[Record]:
    """Return the records that some grant covers, each bound by that grant. Raise if the grants cover none."""
    allowed = []
    for record in records:
        entry = entries_in(record.original)[0]
        grant = pam_access.grant_for(entry, grants)
        if grant is not None:
            allowed.append(_bound_by(grant, record))
    if records and not allowed:
        raise NotGranted("the scope of the capability token covers nothing in the file")
    return allowed


def _bound_by(grant: Grant, record: Record) -> Record:
    """Return the record with the terms that go on applying to it after the import."""
    own, *pointers = json.loads(record.original)
    if pam_tokens.EXPORT not in grant.permissions:
        own[_NO_EXPORT] = True
    return replace(record, original=json.dumps([own, *pointers]), expires_at=grant.expires_at)


def _to_original(entries: list[PamEntry]) -> str:
    return json.dumps([{"component": entry.component, "entry": entry.fields} for entry in entries])


def _read_entries(envelope: JsonObject, name: str, *, sdk: bool) -> _EntriesByPlace:
    """Return the file's entries, with their fields as they are hashed. Raise if one is malformed."""
    components = envelope
    if not sdk:
        components = _spec_components(envelope)

    entries = {}
    for component, limit in MAX_ENTRIES.items():
        listed = components.get(component, [])
        if not isinstance(listed, list):
            raise NotAuthentic(f"'{component}' is not a list")
        if len(listed) > limit:
            raise TooLarge(f"The file has {len(listed):,} {component} entries, and the format allows {limit:,}.")
        for index, fields in enumerate(listed):
            where = f"{name}: {component}[{index}]"
            if not isinstance(fields, dict) or not isinstance(fields.get("id"), str):
                raise NotAuthentic(f"{where} has no id")
            if not pam_entries.is_string_list(fields.get("parent_ids", [])):
                raise NotAuthentic(f"the parents of {where} are not a list of ids")
            if sdk:
                fields = pam_sdk.with_defaults(component, fields)
            entries[where] = PamEntry(component, fields)
    return entries


def _spec_components(envelope: JsonObject) -> JsonObject:
    """Return the components of a file in the specification's dialect."""
    if any(envelope.get(component) for component in MAX_ENTRIES):
        raise NotAuthentic("the file has entries outside 'components', where no signature covers them")
    components = envelope["components"]
    if not isinstance(components, dict) or components.keys() - MAX_ENTRIES.keys():
        raise NotAuthentic("'components' must hold the five components and nothing else")
    return components


def _check_graph(entries: _EntriesByPlace) -> None:
    """Raise if an entry's parent is missing, or if an entry descends from itself."""
    by_id = {entry.id: entry for entry in entries.values()}
    for where, entry in entries.items():
        for parent_id in entry.fields.get("parent_ids", ()):
            if parent_id not in by_id:
                raise NotAuthentic(f"the provenance graph is broken: a parent of {where} is not in the file")
    try:
        pam_entries.parents_first(by_id)
    except CycleError:
        raise NotAuthentic("the provenance graph has a cycle") from None


def _root_hash(envelope: JsonObject, entries: _EntriesByPlace, *, sdk: bool) -> str:
    """Return the hash of the file's content, whatever the file claims that it is."""
    if sdk:
        return pam_entries.sdk_root_hash(entries.values())
    return hash_text(pam_entries.canonical_json(envelope["components"], sdk=False))


def _check_signature(envelope: JsonObject, root_hash: str, trust: Trust) -> bool:
    """Raise unless the entries are those that were signed. Return whether there is a signature."""
    signature = _read_signature(envelope)
    claimed_hash = envelope.get("root_hash")
    must_match = signature is not None or bool(claimed_hash)  # only an unsigned file may leave the hash out
    if must_match and root_hash != claimed_hash:
        raise NotAuthentic("the entries do not have the file's root hash, so some were added, dropped or moved")
    return trust.check(root_hash, signature)


def _read_signature(envelope: JsonObject) -> bytes | None:
    text = envelope.get("signature")
    if text in (None, ""):
        return None
    try:
        return bytes.fromhex(str(text).removeprefix("ed25519:"))
    except ValueError:
        raise NotAuthentic("the signature is damaged") from None


def _to_records(entries: _EntriesByPlace) -> list[Record]:
    """Return the records of verified entries, by time and id.

    A pointer is provenance and not memory. It is kept with each entry that cites it, and is no record of its own.
    """
    by_id = {entry.id: entry for entry in entries.values()}
    place_of_id = {entry.id: where for where, entry in entries.items()}
    pointer_ids = _cited_pointer_ids(by_id)

    records: dict[str, Record] = {}
    for entry in pam_entries.parents_first(by_id):
        links = [link for link in dict.fromkeys(entry.links) if link in by_id]
        pointers = [by_id[link] for link in links if link in pointer_ids]
        record = from_original(_to_original([entry, *pointers]), place_of_id[entry.id])
        linked_times = [records[link].captured for link in links]
        records[entry.id] = replace(record, inherited_time=earliest(*linked_times))

    notice_ids = {entry.id for entry in by_id.values() if pam_tokens.is_notice(entry)}
    not_memory = pointer_ids | notice_ids
    memories = [record for record in records.values() if record.id not in not_memory]
    return sorted(memories, key=lambda record: (record.time or 0, record.id))


def _cited_pointer_ids(by_id: dict[str, PamEntry]) -> set[str]:
    pointer_ids = set()
    for entry in by_id.values():
        for link in entry.links:
            if link in by_id and _is_pointer(by_id[link]):
                pointer_ids.add(link)
    return pointer_ids


def _is_pointer(entry: PamEntry) -> bool:
    is_tagged = POINTER_TAG in pam_entries.from_tags(entry)
    return is_tagged and not entry.links and not pam_entries.text_of(entry)
