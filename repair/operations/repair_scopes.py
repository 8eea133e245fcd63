"""Choose the subjects whom a repair looks at. The new generation shares everyone else's rows with the active one.

A repair looks at everyone if the store is small, if it cannot build on the active generation, if it is to give
something up, if it makes or activates a waiting generation, if damage has been found, or if nothing has changed:
whoever asks for it then suspects damage.
"""

from sourcekeep.errors import Conflict, NotFound, UsageError
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.repair.operations.repair_requests import RepairRequest
from sourcekeep.repair.quality import grading, samples, stored_probes
from sourcekeep.repair.stores import generations
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import loss_acceptance
from sourcekeep.repair.verdict.running_totals import StoreTotals
from sourcekeep.repair.verdict.totals import Totals

Scope = frozenset[bytes] | None  # the keyed hashes of some subjects, or None for everyone


def choose(tx: Transaction, store: Store, request: RepairRequest, base: Generation | None) -> Scope:
    """Return a repair's scope. `base` is the active generation, if today's recipe can add to it."""
    if request.subject_hash:
        _check_one_subject(tx, store, request, request.subject_hash, base)
        return frozenset([request.subject_hash])
    if base is None or request.full or request.gives_something_up:
        return None
    if request.from_waiting or not request.activate:
        return None
    if not is_newest(tx, store, base):  # After a rollback, later generations' orphans and losses are taken up again.
        return None

    staged = generations.staged(tx, store)
    if staged and staged.recipe["full"]:  # What a stopped repair has paid for would be lost.
        return None

    counted = StoreTotals.of_active(tx, store)
    if not counted.is_large or counted.items_doubted:
        return None
    subjects = _changed_subjects(counted, request)
    if not subjects and not request.refresh:
        return None

    if grading.declares_probe_gate(store):  # A gate is measured on as many probes as ever.
        subjects |= stored_probes.some_subjects_probed(tx, store, most=samples.SEGMENTS)
    if Manifest(base).has_lost_pages(tx, subjects):
        return None
    return frozenset(subjects)


def is_newest(tx: Transaction, store: Store, generation: Generation | None) -> bool:
    """Return whether no generation was activated after this one, or after none."""
    newest = generations.newest(tx, store)
    return (newest and newest.id) == (generation and generation.id)


def _changed_subjects(counted: StoreTotals, request: RepairRequest) -> set[bytes]:
    """Return those who have something to build, or a loss that the repair must accept or be refused for."""
    declared = loss_acceptance.accepted_by_repairs(counted.store)

    def has_changed(theirs: Totals) -> bool:
        if request.refresh:
            return bool(theirs.refreshable or theirs.missing.keys() & declared)
        return bool(theirs.stale or theirs.items_missing or theirs.missing)

    return counted.subjects_where(has_changed)


def _check_one_subject(
    tx: Transaction, store: Store, request: RepairRequest, subject: bytes, base: Generation | None
) -> None:
    if request.drop_orphans:
        raise UsageError("Orphans are dropped for a whole store.", store.command("repair", "--drop-orphans"))
    if not store.segments(tx, subject):
        raise NotFound(f"{store.name} has no history of that subject in its scope.", "sourcekeep histories")

    active = generations.active(tx, store)
    if active and base is None:
        message = f"{store.name} was built with another recipe or model, and one generation cannot hold both."
        raise Conflict(message, store.command("repair"))
    if active and Manifest(active).has_lost_pages(tx, [subject]):
        raise Conflict(f"The list of {store.name}'s items is damaged.", store.command("repair"))
