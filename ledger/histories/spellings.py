"""Find subjects whose names differ only in case, spaces or Unicode form.

They may be two people, so the ledger keeps them apart. But they are more often one, so an erasure or a hold that
reaches only one spelling must not pass for the whole job. All the spellings of a name share one *folded* hash.
"""

import re
from collections.abc import Iterator
from typing import Any

import orjson
from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.histories import events, segments, waiting_traces
from sourcekeep.ledger.histories.links import Names
from sourcekeep.ledger.histories.segment_state import Segment, join_hashes

_LABELS_AT_ONCE = 4000
_NAME_SEPARATOR = re.compile("[,;|]")  # A table's cell may list several names.


def other_spellings(tx: Transaction, tenant: str, person: Names, history: str | None) -> list[str]:
    """Return the other spellings of a person's subjects under which anything is kept.

    With `history`, only histories of that name count.
    """
    keys = tx.ledger.keys
    name_hash = b""
    if history:
        name_hash = keys.name(tenant, history)

    spellings: set[str] = set()
    for subject in filter(None, person.values()):
        spellings |= _spellings_left_out(tx, tenant, set(person), keys.folded(tenant, subject), name_hash)
    return sorted(spellings)


def other_spellings_by_hash(tx: Transaction, tenant: str, subject: bytes, folded: bytes, name: bytes) -> list[str]:
    """Do as other_spellings does, for a caller that has only keyed hashes. An empty `name` stands for any history."""
    if not folded:
        return []
    return sorted(_spellings_left_out(tx, tenant, {subject}, folded, name))


def _spellings_left_out(tx: Transaction, tenant: str, covered: set[bytes], folded: bytes, name: bytes) -> set[str]:
    uncovered = _segments_spelled_otherwise(tx, tenant, covered, folded)
    if name:
        uncovered = [segment for segment in uncovered if segment.name == name]

    names = recover_names(tx, tenant, uncovered)
    spellings = set()
    for segment in uncovered:
        known_names = {names[subject_hash] for subject_hash in segment.subjects() if subject_hash in names}
        matching = {known for known in known_names if tx.ledger.keys.folded(tenant, known) == folded}
        if matching:
            spellings |= matching
        else:
            spellings.add(_describe_unnamed(tx, segment))

    is_whole_subject = not name
    if is_whole_subject and waiting_traces.subjects_with_calls(tx, tenant, folded=folded) - covered - names.keys():
        spellings.add("(another spelling, in spans that wait)")
    return spellings


def add_folded_hashes(tx: Transaction, tenant: str, old_segments: list[Segment]) -> None:
    """Give segments of storage format 1 their folded hashes, and save them."""
    names = recover_names(tx, tenant, old_segments)
    folded = {subject_hash: tx.ledger.keys.folded(tenant, name) for subject_hash, name in names.items()}
    for segment in old_segments:
        segment.folded = folded.get(segment.subject, b"")
        segment.others_folded = join_hashes(folded[other] for other in segment.other_subjects() if other in folded)
    segments.save(tx, old_segments)


def _segments_spelled_otherwise(tx: Transaction, tenant: str, covered: set[bytes], folded: bytes) -> list[Segment]:
    """Return the segments that are about one of these spellings, and that an act on the covered subjects would miss."""
    own = segments.load(tx, SegmentRow.folded == folded, col(SegmentRow.subject).not_in(covered))
    also_about = [segment for segment in segments.load_shared(tx, tenant) if folded in segment.folded_others()]
    # A segment that is about the subject too is covered, whatever other spelling it has.
    return [segment for segment in own + also_about if covered.isdisjoint(segment.subjects()) and not segment.doomed]


def _describe_unnamed(tx: Transaction, segment: Segment) -> str:
    """Return words to show for a spelling that the ledger has only as a keyed hash."""
    label = events.labels(tx, [segment]).get(segment.id)
    if label is None:
        return "(unknown)"
    return f"(another spelling, which {label.subject}'s history {label.history} is about)"


def names_on_labels(tx: Transaction, tenant: str, named_in: list[Segment]) -> dict[bytes, str]:
    """Return, by keyed hash, the names of the subjects whose own segments these are, as far as the labels open."""
    names = {}
    for batch in batching.batches(named_in, _LABELS_AT_ONCE):
        for label in events.labels(tx, batch).values():
            names[tx.ledger.keys.subject(tenant, label.subject)] = label.subject
    return names


def recover_names(
    tx: Transaction, tenant: str, named_in: list[Segment], *, known: dict[bytes, str] | None = None
) -> dict[bytes, str]:
    """Return, by keyed hash, the names of everyone whom these segments are about, as far as their keys still tell.

    Those that are `known` are not looked for, and are returned too.
    """
    keys = tx.ledger.keys
    names = names_on_labels(tx, tenant, named_in) | (known or {})

    # Someone whom a history is only also about has no label. Their name is in the record that said so.
    for segment in named_in:
        unnamed = set(segment.other_subjects()) - names.keys()
        if not unnamed:
            continue
        for candidate in _candidate_names(tx, segment):
            subject_hash = keys.subject(tenant, candidate)
            if subject_hash in unnamed:
                names[subject_hash] = candidate
    return names


def _candidate_names(tx: Transaction, segment: Segment) -> set[str]:
    """Return whatever in the segment's original records could be a name."""
    [opened] = events.open_segments(tx, [(segment, segment.stored)])
    candidates: set[str] = set()
    for event in opened.events:
        for text in _scalars_as_text(orjson.loads(event.original)):
            candidates.add(text.strip())
            candidates.update(part.strip() for part in _NAME_SEPARATOR.split(text))
    return candidates


def _scalars_as_text(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for member in value:
            yield from _scalars_as_text(member)
    else:
        yield str(value)
