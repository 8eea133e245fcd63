"""Keep the losses that do not count against a store: what was gone before it was added, and what it has accepted.

Each is kept once, with the number of the generation that accepted it, and holds for all the later ones. The rows are
guarded, and are kept by page of subjects.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sourcekeep.ledger.base.subject_pages import page_of
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import AcceptedLosses
from sourcekeep.ledger.histories.gaps import UNKNOWN_SUBJECT
from sourcekeep.ledger.histories.segment_state import Segment

# How many events are gone: by segment id, as text, and then by reason. An adopted store's items have other keys.
Losses = dict[str, dict[str, int]]

BASELINE = 0  # in place of a generation's number, for what was gone before the store was added


class WrittenOff(NamedTuple):
    """The losses that do not count against one generation."""

    baseline: Losses
    accepted: Losses


def load(tx: Transaction, store_id: str, number: int, keys: Iterable[str], homes: Mapping[int, Segment]) -> WrittenOff:
    """Return what is written off under these keys for the generation of this number. `homes` has their segments."""
    written_off = WrittenOff(baseline={}, accepted={})
    for row, page_keys in _rows_for(tx, store_id, keys, homes):
        for key in page_keys:
            for since, counts in row.losses.get(key, ()):
                if since == BASELINE:
                    written_off.baseline[key] = counts
                elif since <= number:
                    written_off.accepted[key] = counts
    return written_off


def record(tx: Transaction, store_id: str, number: int, losses: Losses, homes: Mapping[int, Segment]) -> Counter[str]:
    """Accept these losses from a generation on, in place of any earlier ones of these segments.

    Return by how much that changes the number of accepted events, by reason.
    """
    change: Counter[str] = Counter()
    changed_rows = {}
    for row, page_keys in _rows_for(tx, store_id, losses.keys() | map(str, homes), homes):
        for key in page_keys:
            history = row.losses.get(key, [])
            before = next((counts for since, counts in reversed(history) if since != BASELINE), {})
            after = losses.get(key, {})
            if after != before:
                row.losses[key] = [*history, (number, after)]
                changed_rows[row.id] = row
                change.update(after)
                change.subtract(before)

    for row in changed_rows.values():
        guarded.save(tx, row)
    return change


def _rows_for(
    tx: Transaction, store_id: str, keys: Iterable[str], homes: Mapping[int, Segment]
) -> list[tuple[AcceptedLosses, list[str]]]:
    """Return each row that these keys belong in, with its keys. One that does not exist yet is empty."""
    keys_by_row = defaultdict(list)
    for key in keys:
        subject = homes[int(key)].subject if key.isdigit() else UNKNOWN_SUBJECT
        keys_by_row[f"{store_id}/{page_of(subject)}"].append(key)

    guarded.require_latest(tx, AcceptedLosses, keys_by_row)
    stored = {row.id: row for row in guarded.by_keys(tx, AcceptedLosses, keys_by_row)}
    return [
        (stored.get(row_id) or AcceptedLosses(id=row_id, store=store_id, losses={}), row_keys)
        for row_id, row_keys in keys_by_row.items()
    ]
