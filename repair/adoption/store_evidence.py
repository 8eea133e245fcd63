"""Survey all the evidence of a store, adopted or not. An adopted item with no source counts as one more loss."""

from collections.abc import Iterable
from dataclasses import replace

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import gaps
from sourcekeep.repair.adoption import adoption_records
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.stores.evidence import Evidence, Losses, survey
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
    in_scope = store.segments(tx, subject)
    if only_subject:  # What capture lost without learning whose it was may have been this subject's.
        in_scope += gaps.with_unknown_subject(tx, store.row.tenant, store.options.retention)

    evidence = survey(tx, in_scope, models, at)
    if not store.row.adopted:
        return evidence
    return replace(evidence, losses=evidence.losses | _unsourced_items(tx, store, only_subject))


def loss_key(item_tag: str) -> str:
    """Return the key under which an item with no source is listed in `Losses`, where other keys are segment ids."""
    return _ITEM_PREFIX + item_tag


def count_unsourced(losses: Losses) -> int:
    """Return how many of the losses are adopted items with no source."""
    return len([key for key in losses if key.startswith(_ITEM_PREFIX)])


def _unsourced_items(tx: Transaction, store: Store, only_subject: bytes) -> Losses:
    """Return a loss for each item with no source. One that names no subject may be anyone's."""
    wanted_subject = only_subject.hex()
    losses = {}
    for tag, item_subject in adoption_records.load(tx, store).unsourced.items():
        if not wanted_subject or item_subject in ("", wanted_subject):
            losses[loss_key(tag)] = {"never_retained": 1}
    return losses
