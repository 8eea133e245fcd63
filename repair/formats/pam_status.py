"""Mark a fact or a note that is no longer current, where a reader of Portable Agent Memory will see it.

The format has no field for that, and its SDK puts only an entry's triple and confidence in a prompt. So the mark goes
in the predicate, as in `lives_in (superseded on 2026-02-01)`, and our tags say the same for programs.
"""

from sourcekeep.ledger.base.times import iso
from sourcekeep.repair.formats import pam_entries
from sourcekeep.repair.formats.metadata import status_fields
from sourcekeep.repair.formats.pam_entries import PamEntry
from sourcekeep.repair.formats.records import Record

_SUPERSEDED_CONFIDENCE = 0.0
_CONTRADICTED_CONFIDENCE = 0.25  # It may yet be true. A current entry has the SDK's default, 0.5.


def marked(entry: PamEntry, record: Record) -> PamEntry:
    """Return the entry with the record's status shown on it. If that changes the entry, its id is out of date."""
    predicate = unmarked(entry).fields.get("predicate")
    if record.status == "current" or entry.component != "semantic" or not isinstance(predicate, str):
        return entry

    confidence = _SUPERSEDED_CONFIDENCE
    if record.status == "contradicted":
        confidence = _CONTRADICTED_CONFIDENCE
    mark = _mark(record.status, record.valid_to)
    changes = {
        "predicate": predicate + mark,
        "confidence": confidence,
        "tags": pam_entries.tags_with(entry, status_fields(record) | {"mark": mark}),
    }
    return PamEntry(entry.component, entry.fields | changes)


def unmarked(entry: PamEntry) -> PamEntry:
    """Return the entry with the predicate that it had before `marked`."""
    mark = pam_entries.from_tags(entry).get("mark")
    predicate = entry.fields.get("predicate")
    if not mark or not isinstance(predicate, str):
        return entry
    return PamEntry(entry.component, entry.fields | {"predicate": predicate.removesuffix(mark)})


def _mark(status: str, valid_to: float | None) -> str:
    if valid_to is None:
        return f" ({status})"
    date, _, _ = iso(valid_to).partition("T")
    return f" ({status} on {date})"
