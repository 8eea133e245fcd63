"""Make every segment of a history name all the other people whom the history is also about."""

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.histories import segment_state, segments
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.ingest.history import Name
from sourcekeep.ledger.ingest.loaded_histories import LoadedHistories, name_of, other_subjects


def share(tx: Transaction, histories: LoadedHistories, accepted: list[Record]) -> None:
    """Save whom the accepted records' histories are also about, on their segments and on their imported memory."""
    others = other_subjects(accepted)

    # A history that names nobody else, in any segment, has nothing to share.
    shared = set(others)
    for name, history in histories.by_name.items():
        if any(segment.also_about for segment in history.segments):
            shared.add(name)
    if not shared:
        return

    changed = []
    for name in shared.intersection(map(name_of, accepted)):
        changed += _name_everyone(histories, histories.by_name[name].segments, others.get(name, set()))
    segments.save(tx, changed)

    changed_imports = []
    for name, people in others.items():
        for segment in _imported_memory(tx, histories, name):
            changed_imports += _name_everyone(histories, [segment], people)
    segments.save(tx, changed_imports)


def _name_everyone(histories: LoadedHistories, group: list[Segment], people: set[str]) -> list[Segment]:
    """Make each kept segment name the people, and all whom any of the others names. Return those that changed."""
    kept = [segment for segment in group if segment.kept and not segment.doomed]
    hashes = {histories.subject_hashes[person] for person in people}
    folded_hashes = {histories.folded_hashes[person] for person in people}
    for segment in kept:
        _own_subject, *others = segment.subjects()
        hashes.update(others)
        folded_hashes.update(segment.folded_others())
    also_about = segment_state.join_hashes(hashes)
    others_folded = segment_state.join_hashes(folded_hashes)

    changed = []
    for segment in kept:
        if segment.also_about != also_about or segment.others_folded != others_folded:
            segment.also_about = also_about
            segment.others_folded = others_folded
            changed.append(segment)
    return changed


def _imported_memory(tx: Transaction, histories: LoadedHistories, name: Name) -> list[Segment]:
    """Load the segments of imported memory, which bear their history's name but have keys of their own."""
    subject, history = name
    return segments.load(
        tx,
        SegmentRow.tenant == histories.tenant,
        SegmentRow.subject == histories.subject_hashes[subject],
        SegmentRow.name == tx.ledger.keys.name(histories.tenant, history),
        SegmentRow.events == 0,
    )
