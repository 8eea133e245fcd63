"""Survey all the evidence of a store, adopted or not. An adopted item with no source counts as one more loss."""

from collections.abc import Iterable
from dataclasses import replace

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import accepted_losses, gaps, segments, version_sums
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.adoption import adoption_records
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.stores import generations
from sourcekeep.repair.stores.evidence import Evidence, survey
from sourcekeep.repair.stores.stores import Store

_ITEM_PREFIX = "item:"


def survey_store(
    tx: Transaction,
    store: Store,
    models: Iterable[ModelSpec],
    at: float | None = None,
    subject: bytes | None = None,
) -> Evidence:
    """Return what the models can use of the store's scope, or of one subject in it, now or `at` a later time."""
    only_subject = subject or store.row.subject
    in_scope = list(filter(store.covers_segment, load_segments(tx, store, only_subject)))
    return with_unsourced_items(tx, store, survey(tx, in_scope, models, at), only_subject)


def load_segments(tx: Transaction, store: Store, subject: bytes) -> list[Segment]:
    """Return the segments of every class that may be one subject's or, given no subject, all the tenant's.

    Raise guarded.Altered if any was dropped or put back.
    """
    tenant = store.row.tenant
    if not subject:
        version_sums.require_whole(tx, tenant)
        return segments.in_scope(tx, tenant)

    subjects = {subject, gaps.UNKNOWN_SUBJECT}  # What capture lost without learning whose it was may have been theirs.
    for each in subjects:
        version_sums.require_whole_for(tx, tenant, each)
    return segments.of_subjects(tx, tenant, subjects)


def with_unsourced_items(tx: Transaction, store: Store, evidence: Evidence, subject: bytes = b"") -> Evidence:
    """Return the evidence with one more loss for each item that has no source, and may be this subject's."""
    losses = {}
    for key, item_subject in unsourced_items(tx, store).items():
        if not subject or item_subject in (subject, gaps.UNKNOWN_SUBJECT):
            losses[key] = {"never_retained": 1}
    return replace(evidence, losses=evidence.losses | losses)


def unsourced_items(tx: Transaction, store: Store) -> dict[str, bytes]:
    """Return the subject of each of an adopted store's items that has no source, by its key in `Losses`."""
    if not store.row.adopted:
        return {}
    unsourced = adoption_records.load(tx, store).unsourced
    return {loss_key(tag): bytes.fromhex(subject) or gaps.UNKNOWN_SUBJECT for tag, subject in unsourced.items()}


def accepted_unsourced(tx: Transaction, store: Store) -> set[str]:
    """Return the keys of the items with no source whose loss the store has accepted."""
    number = generations.next_number(tx, store)
    accepted = accepted_losses.load(tx, store.row.id, number, unsourced_items(tx, store), homes={}).accepted
    return {key for key, counts in accepted.items() if counts}


def loss_key(item_tag: str) -> str:
    """Return the key under which an item with no source is listed in `Losses`, where other keys are segment ids."""
    return _ITEM_PREFIX + item_tag
