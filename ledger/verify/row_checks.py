"""Verify guarded rows against the journal, and the key store against the rows."""

from collections import Counter

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import GUARDED, Guarded, Removal, SegmentRow
from sourcekeep.ledger.deletion import key_destruction
from sourcekeep.ledger.histories import damage_records, segments
from sourcekeep.ledger.verify.findings import Findings

_JOURNALED: tuple[type[Guarded], ...] = (*GUARDED, Removal)
_MESSAGES = {
    "changed": "A row of '{table}' was changed outside Sourcekeep.",
    "added": "A row of '{table}' was added outside Sourcekeep.",
    "dropped": "A row of '{table}' that the journal records is missing.",
}


def check_guarded_rows(tx: Transaction, findings: Findings) -> bool:
    """Compare every guarded row with the journal and its mirror, and return whether all are as they should be."""
    mend = tx.ledger.config.restore_in_place
    all_agree = True
    for model in _JOURNALED:
        table = str(model.__tablename__)
        differences: Counter[guarded.Difference] = Counter()
        for journal in tx.ledger.surviving_journals():
            differences |= guarded.differences(tx, journal, model)
        for difference, count in differences.items():
            message = _MESSAGES[difference].format(table=table)
            findings.add(f"{table}_{difference}", message, mend, count)
            all_agree = False
        rows = queries.count(tx.db, model)
        if rows:
            findings.checked[table] = rows
    return all_agree


def check_destroyed_keys(tx: Transaction, findings: Findings) -> None:
    """Check that the key store has none of the keys that deletions have destroyed."""
    surviving = 0
    for page in segments.pages(tx):
        surviving += len(key_destruction.condemned_keys(tx.ledger, list(page.values())))
    mend = tx.ledger.config.restore_in_place
    findings.add("key_not_destroyed", "A key exists that the ledger says was destroyed.", mend, surviving)


def note_altered_segments(ledger: Ledger) -> None:
    """Compare the segments with the journal, and put it on record if any differs.

    An edit can move a segment out of a store's scope, where its verdicts would not look at it.
    """
    with ledger.read() as tx:
        altered = guarded.differences(tx, tx.journal, SegmentRow)
    if altered:
        with ledger.write() as tx:
            damage_records.record_damage(tx, {damage_records.ROWS_ALTERED: 1})
