"""Look up the subjects that are linked as one person. deletion/linking.py makes and undoes the links.

A person's subjects stay apart in the ledger, in stores and for agents. A link only widens finding, holding, exporting
and erasing.

A linked subject may have no segment whose label tells its name. So its row has the name, under a key of its own.
"""

from collections.abc import Iterable

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import gate, guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import LinkRow
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.keys.keystore import KeyId
from sourcekeep.ledger.keys.sealing import context, new_key, seal, unseal
from sourcekeep.policy.decisions import Topic

Names = dict[bytes, str | None]  # subjects' names by their keyed hashes; None for a name that is no longer held
UNNAMED = "(name no longer held)"


def linked_to(tx: Transaction, subject: bytes) -> Names:
    """Return the other subjects of the same person. Raise guarded.Altered if a link was changed or dropped by hand."""
    return names_in(tx, [row for row in rows_of_person(tx, subject) if row.subject != subject.hex()])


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


def names_in(tx: Transaction, rows: list[LinkRow]) -> Names:
    """Return the names of the rows' subjects, in their order. A link whose key is gone counts all the same."""
    key_ids = [key_id(row.key) for row in rows if row.key]
    keys = tx.ledger.keystore.get(key_ids) if key_ids else {}

    names: Names = {}
    for row in rows:
        name = None
        if key := keys.get(key_id(row.key)):
            name = unseal(key, row.sealed, context("link", row.subject)).decode()
        names[bytes.fromhex(row.subject)] = name
    return names


def new_rows(tx: Transaction, tenant: str, names: dict[bytes, str]) -> list[LinkRow]:
    """Store a new key for each name, and return its unsaved row, which is of no person yet."""
    keys = {}
    rows = []
    for (subject, name), number in zip(names.items(), segments.new_ids(tx), strict=False):
        key = keys[key_id(number)] = new_key()
        sealed = seal(key, name.encode(), context("link", subject.hex()))
        rows.append(LinkRow(subject=subject.hex(), tenant=tenant, person=[], key=number, sealed=sealed))
    tx.ledger.keystore.put(keys)  # A key is durable before its rows.
    return rows


def key_id(number: int) -> KeyId:
    """Return the id of the key that has this number."""
    return KeyId(number, "link")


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
