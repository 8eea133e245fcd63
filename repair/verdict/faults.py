"""Find what is wrong for a store as a whole, whichever of its events are left."""

from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.timekeeping import ClockDoubted
from sourcekeep.ledger.db.tables import Adoption, AppliedPolicy, Damage, Generation, StoreRow
from sourcekeep.ledger.histories import damage_records
from sourcekeep.repair.stores.evidence import denied_classes
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict.totals import Totals
from sourcekeep.results import Reason


def require_current_rows(tx: Transaction, store: Store) -> None:
    """Raise if a row that the verdict rests on is missing, or is an earlier one put back.

    A forged row needs no check here, since each was authenticated as it was read. Segments and accepted
    losses are checked as they are counted.
    """
    row = store.row
    guarded.require_latest(tx, StoreRow, [row.id])
    if row.active:
        guarded.require_latest(tx, Generation, [row.active])
    if row.adopted:
        guarded.require_latest(tx, Adoption, [row.id])
    guarded.require_latest(tx, Damage)
    guarded.require_latest(tx, AppliedPolicy)


def reason_for_error(error: SourcekeepError) -> Reason:
    """Return the reason to give when an error shows that the keys, the journal or the rows cannot be relied on."""
    if error.code == "key_missing":
        return Reason("key_missing", error.message, error.next_step)
    if error.code == "out_of_step":
        return Reason("lost", error.message, error.next_step)
    return Reason("corrupt", error.message, error.next_step)


def recorded_damage(tx: Transaction) -> Reason | None:
    """Return a reason if earlier work found the database itself to be damaged or altered."""
    damage = damage_records.known_damage(tx)
    if damage_records.ROWS_ALTERED in damage:
        next_step = tx.ledger.config.restore_in_place
        return Reason("corrupt", "Rows of the ledger were changed outside Sourcekeep.", next_step)
    if damage_records.DATABASE_UNSOUND in damage:
        return Reason("corrupt", "The ledger's database was found damaged, and could not be read.", "sourcekeep verify")
    return None


def refused_reader(tx: Transaction, store: Store, counted: Totals) -> Reason | None:
    """Return a reason if no rebuild could pass its gate of answers, because policy hides evidence from the reader."""
    if not store.options.min_answers:
        return None
    denied = denied_classes(tx, set(counted.classes), filter(None, [store.reader]))
    if not denied:
        return None
    message = f"Policy does not let the reader '{store.options.reader}' see the retention class '{min(denied)}'."
    return Reason("policy_denied", message, store.command("store set", "--reader MODEL"))


def doubted_clock(tx: Transaction) -> Reason | None:
    """Return the ledger's warning if it doubts the system clock. That fails no verdict, but may explain a stale one."""
    if not tx.clock.doubted:
        return None
    doubt = ClockDoubted(tx.clock.jump)
    return Reason(doubt.code, doubt.message, doubt.next_step)
