"""Suggest the command that does most to make a store recoverable."""

from dataclasses import replace

from sourcekeep.ledger.core import missing_keys
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS
from sourcekeep.repair.stores import generations
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict.totals import Totals
from sourcekeep.results import Copy, Live, Reason

_INGEST = "sourcekeep ingest FILE"
_LOSS_CODES = frozenset({"erased", "expired", "never_retained", "lost", "restricted", "corrupt"})


def next_step(
    tx: Transaction, store: Store, generation: Generation | None, reasons: list[Reason], live: Live, copy: Copy | None
) -> str | None:
    """Return what to do next, or None if all is well. Getting evidence back comes before giving it up."""
    for reason in reasons:
        if reason.next_step:
            return reason.next_step
    if generation and generation.id != store.row.active:
        return store.command("recoverable")  # No command mends an old generation.

    codes = {reason.code for reason in reasons}
    if "key_missing" in codes:
        return RESTORE_KEYS
    if "policy_denied" in codes and store.options.pipeline:
        return f"change the models of [pipelines.{store.options.pipeline}] in sourcekeep.toml"
    if "policy_denied" in codes:
        return store.command("store set", f"--{store.use} MODEL")
    if "no_evidence" in codes:
        return _INGEST
    if flags := _flags_to_give_up(codes):
        if generations.waiting(tx, store):  # Its user means to look before anything is switched.
            flags.insert(0, "--no-activate")
        return store.command("repair", *flags)
    if "over_limit" in codes:
        return store.command("store set", "--max-tokens N --max-usd X --max-seconds N")

    if live.generation is None and not store.row.adopted:
        return _build_or_review(tx, store)  # The first build is proof as well.
    if codes:
        return store.command("drill")
    if live.generation is None:
        return _bring_back(store, copy) if live.missing else None  # An adopted store need never be built here.
    if live.missing or live.corrupt or live.stale:
        return _build_or_review(tx, store)
    return None


def with_advice_on_lost_keys(tx: Transaction, counted: Totals, reasons: list[Reason]) -> list[Reason]:
    """Return the reasons. Where a restore of the keys has already failed, `key_missing` says to ingest again."""
    if not counted.newest_keyless or counted.newest_keyless > missing_keys.given_up_through(tx.ledger.keystore):
        return reasons
    advised = []
    for reason in reasons:
        if reason.code == "key_missing" and not reason.next_step:
            advised.append(replace(reason, next_step=_INGEST))
        else:
            advised.append(reason)
    return advised


def _bring_back(store: Store, copy: Copy | None) -> str:
    """Advise on an adopted store that could not be read. It may only be locked or out of reach."""
    if copy and copy.items:
        return f"if it is lost, {store.command('store restore', '--sink SINK')}"
    return f"if it is lost, {store.command('repair')}"


def _build_or_review(tx: Transaction, store: Store) -> str:
    if generations.waiting(tx, store):  # A repair would drop it, and switch to one that nobody has reviewed.
        return store.command("store diff")
    return store.command("repair")


def _flags_to_give_up(codes: set[str]) -> list[str]:
    flags = []
    if codes & _LOSS_CODES:
        flags.append("--accept-loss")
    if "orphans" in codes:
        flags.append("--drop-orphans")
    return flags
