"""What must hold for a run to start, and still hold at its end and at the cutover."""

from dataclasses import replace

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.migration import inventory
from sourcekeep.repair.migration.outcomes import SIDES, SideName
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.stores import evidence, generations, recipes
from sourcekeep.repair.stores.evidence import Losses
from sourcekeep.repair.verdict import recoverability, verdict
from sourcekeep.results import Reason

Spaces = dict[SideName, Space | None]
NO_PATH = "This repair path does not exist: "


def measure_spaces(record: Record, budget: Budget) -> Spaces:
    return {side: inventory.measure_space(record.side(side), budget) for side in SIDES}


def changed(tx: Transaction, record: Record, spaces: Spaces) -> list[Reason]:
    """Whatever no longer has the fingerprint that the plan gives it."""
    store, active = record.store, generations.active(tx, record.store)
    names = [
        f"the {side} {name.replace('_', ' ')}"
        for side in SIDES
        for name in inventory.differences(
            record.row.plan["sides"][side], inventory.describe(record.side(side), spaces[side])
        )
    ]
    old = recipes.fingerprint(recipes.recipe(record.side("old")))
    if active is None or {active.fingerprint, recipes.fingerprint(recipes.recipe(store))} != {old}:
        names.append(f"{store.name}'s own {store.use}")
    message = f"These have changed since the plan was made: {', '.join(names)}."
    return [Reason("fingerprint_changed", message, "put them back, or make a new plan")] if names else []


def missing_evidence(tx: Transaction, record: Record) -> list[Reason]:
    """The verdict's reasons of evidence, for each side's model."""
    active, reasons = generations.active(tx, record.store), dict[str, Reason]()
    for side in map(record.side, SIDES):
        found = adoptions.survey(tx, side, side.spec)
        facts = recoverability.evidence_facts(tx, side, active, found, tx.now)
        facts = replace(facts, orphans=generations.live(tx, active, found, tx.now).orphans)
        reasons |= {reason.code: reason for reason in verdict.evidence_reasons(facts)}
    step = record.store.command("recoverable")
    return [Reason(code, NO_PATH + reason.message, step) for code, reason in reasons.items()]


def losses(tx: Transaction, record: Record) -> Losses:
    return adoptions.survey(tx, record.store, None).losses


def lost_since(tx: Transaction, record: Record, before: Losses, since: str) -> list[Reason]:
    """Accepting a loss does not help: what was measured rested on it."""
    step = "accept the loss with a repair, then make a new plan and run it"
    return [
        Reason(code, f"{NO_PATH}{count:,} source events {verdict.fate(code)} since {since}.", step)
        for code, count in evidence.totals(evidence.less(losses(tx, record), before)).items()
    ]
