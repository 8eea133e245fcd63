"""Audit a read of all that is about one person, which takes in other people's histories."""

from collections.abc import Callable

from sourcekeep.ledger.access import audit, audited_reads
from sourcekeep.ledger.access.audited_reads import Result
from sourcekeep.ledger.core import tenants
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.selection import Selector


def read_about(ledger: Ledger, permit: Permit, selector: Selector, read: Callable[[Transaction], Result]) -> Result:
    """Record a read that reaches a person's subjects and everyone who shares a history with them, and then run it."""

    def reached(tx: Transaction) -> list[str]:
        tenants.require(tx, permit.tenant)  # A mistyped tenant would otherwise seem to hold nothing.
        person = selector.person(tx, permit.tenant)
        return audit.subjects_of(segments.about_person(tx, permit.tenant, person))

    return audited_reads.read_content(ledger, permit, selector.subject, read, reached=reached)
