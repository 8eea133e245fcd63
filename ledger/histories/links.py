"""Look up the subjects that are linked as one person. deletion/linking.py makes and undoes the links.

A person's subjects stay apart in the ledger, in stores and for agents. A link only widens finding, holding, exporting
and erasing.
"""

from collections.abc import Iterable

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import gate, guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import LinkRow
from sourcekeep.ledger.keys.key_sets import KeySetGivenUp
from sourcekeep.ledger.keys.sealing import context
from sourcekeep.policy.decisions import Topic

Names = dict[bytes, str | None]  # subjects' names by their keyed hashes; None for a name that is no longer held
UNNAMED = "(name no longer held)"


def linked_to(tx: Transaction, subject: bytes) -> Names:
    """Return the other subjects of the same person. Raise guarded.Altered if a link was changed or dropped by hand."""
    rows = {bytes.fromhex(row.subject): row for row in rows_of_person(tx, subject)}
    return {other: name_in(tx, row) for other, row in rows.items() if other != subject}


def may_follow(ledger: Ledger, permit: Permit, subject: str) -> bool:
    """Return whether the permit's action may also reach the subjects that are linked to this one.

    Policy must allow it for each of them, and for a request that names no single subject. So a link never widens what
    an agent can do, or a token that is tied to one subject.
    """
    with ledger.read() as tx:
        others = linked_to(tx, ledger.keys.subject(permit.tenant, subject))
        if not others:
            return True
        if not gate.allows(ledger.policy(tx), permit, permit.action):
            return False
        topics = [Topic(subject=other.hex()) for other in others]
        return all(gate.allows_each_class(tx, permit, permit.action, topic) for topic in topics)


def people_of(tx: Transaction, subjects: Iterable[bytes], *, with_journal: bool = False) -> dict[bytes, set[bytes]]:
    """Return, for each subject, all the subjects of that person. `with_journal` adds links removed by hand."""
    people = {subject: {subject} for subject in subjects}
    keys = [subject.hex() for subject in people]
    rows = guarded.by_keys(tx, LinkRow, keys)
    if with_journal:
        rows += _journalled(tx, keys)
    for row in rows:
        people[bytes.fromhex(row.subject)].update(map(bytes.fromhex, row.person))
    return people


def rows_of_person(tx: Transaction, subject: bytes) -> list[LinkRow]:
    """Return the row of each of a person's subjects, or none if the subject is not linked."""
    guarded.require_latest(tx, LinkRow, [subject.hex()])
    own_rows = guarded.by_keys(tx, LinkRow, [subject.hex()])
    if not own_rows:
        return []
    person = own_rows[0].person
    guarded.require_latest(tx, LinkRow, person)
    return guarded.by_keys(tx, LinkRow, person)


def name_in(tx: Transaction, row: LinkRow) -> str | None:
    """Return the name of a row's subject, or None if that was erased or its key was given up."""
    if not row.sealed:
        return None
    try:
        return tx.ledger.key_sets.unseal("link", row.sealed, context("link", row.subject)).decode()
    except KeySetGivenUp:  # The link still counts, since that takes only the hashes.
        return None


def seal_name(tx: Transaction, subject: bytes, name: str) -> bytes:
    """Return a subject's name as its row stores it."""
    return tx.key_set.seal("link", name.encode(), context("link", subject.hex()))


def listed(names: Names) -> list[str]:
    """Return the names in order, as a reader is shown them."""
    return sorted(name or UNNAMED for name in names.values())


def _journalled(tx: Transaction, keys: list[str]) -> list[LinkRow]:
    rows = []
    for journal in tx.ledger.journals:
        if not journal.exists():
            continue
        for batch in batching.batches(keys):
            rows += [LinkRow(**row) for _, row in journal.rows(LinkRow, batch) if row]
    return rows
