"""Find subjects whose names differ only in case, spaces or Unicode form.

They may be two people, so the ledger keeps them apart. But they are more often one, so an erasure or a hold that
reaches only one spelling must not pass for the whole job.
"""

import re
from collections.abc import Iterator
from typing import Any

import orjson
from sqlalchemy import text

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.segments import Segment


def similar_to(tx: Transaction, tenant: str, subject: str, history: str | None) -> list[str]:
    keys = tx.ledger.keys
    name = keys.name(tenant, history) if history else b""
    return similar(tx, tenant, keys.subject(tenant, subject), keys.folded(tenant, subject), name)


def similar(tx: Transaction, tenant: str, subject: bytes, folded: bytes, history: bytes) -> list[str]:
    """The other spellings of a subject under which anything is held, perhaps only in histories of one name."""
    if not folded:
        return []
    own = segments.load(tx, SegmentRow.folded == folded, SegmentRow.subject != subject)
    shared = segments.load(tx, SegmentRow.tenant == tenant, text("shared"))
    shared = [segment for segment in shared if folded in segment.folded_others()]
    # A segment that is about the subject too is covered, whatever other spelling it has.
    found = [s for s in (*own, *shared) if history in (b"", s.name) and subject not in s.subjects() and not s.doomed]

    names = _names(tx, tenant, found)
    spellings = set()
    for segment in found:
        named = {names[each] for each in segment.subjects() if each in names}
        spellings |= {name for name in named if tx.ledger.keys.folded(tenant, name) == folded} or {
            _described(tx, segment)
        }
    return sorted(spellings)


def fill_in(tx: Transaction, tenant: str, found: list[Segment]) -> None:
    """Give segments of format 1 their folded hashes."""
    folded = {each: tx.ledger.keys.folded(tenant, name) for each, name in _names(tx, tenant, found).items()}
    for segment in found:
        segment.folded = folded.get(segment.subject, b"")
        segment.others_folded = segments.joined(folded[each] for each in segment.subjects()[1:] if each in folded)
    segments.save(tx, found)


def _described(tx: Transaction, segment: Segment) -> str:
    """For a spelling that the ledger has only as a keyed hash."""
    label = events.labels(tx, [segment]).get(segment.id)
    return f"(another spelling, which {label.subject}'s history {label.history} is about)" if label else "(unknown)"


def _names(tx: Transaction, tenant: str, found: list[Segment]) -> dict[bytes, str]:
    """By keyed hash, the names of these segments' subjects, as far as their keys still tell."""
    keys = tx.ledger.keys
    names: dict[bytes, str] = {}
    for batch in batching.batches(found, 4000):
        names |= {keys.subject(tenant, label.subject): label.subject for label in events.labels(tx, batch).values()}

    # Someone whom a history is only also about has no label. Their name is in the record that said so.
    for segment in found:
        if unnamed := set(segment.subjects()[1:]) - names.keys():
            [opened] = events.open_segments(tx, [(segment, segment.stored)])
            for candidate in {each for event in opened.events for each in _values(orjson.loads(event.original))}:
                if (hashed := keys.subject(tenant, candidate)) in unnamed:
                    names[hashed] = candidate
    return names


def _values(record: Any) -> Iterator[str]:
    """Whatever in a record could be a name. A table's cell may list several."""
    if isinstance(record, dict | list):
        for value in record.values() if isinstance(record, dict) else record:
            yield from _values(value)
    else:
        yield from (each.strip() for each in (str(record), *re.split("[,;|]", str(record))))
