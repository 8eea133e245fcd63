"""What must hold for a run to start, and must still hold at its end and at the cutover.

Each `require_` function raises Refused if its condition does not hold.
"""

from dataclasses import replace

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.accepted_losses import Losses
from sourcekeep.repair.adoption import store_evidence
from sourcekeep.repair.migration import inventory, records
from sourcekeep.repair.migration.outcomes import SIDES, SideName
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.stores import evidence, generations, live_items, recipes
from sourcekeep.repair.verdict import counting, gathering, verdict
from sourcekeep.results import Reason

Spaces = dict[SideName, Space | None]
_NO_PATH = "This repair path does not exist: "


class Refused(Exception):
    """Ends a run or a cutover early. The reasons go into its report, so callers outside never see this."""

    def __init__(self, reasons: list[Reason], *, repair_path_exists: bool = True):
        self.reasons = reasons
        self.repair_path_exists = repair_path_exists


def require_evidence(tx: Transaction, record: Record) -> None:
    """Require that the verdict would find no evidence missing, with the model of either side."""
    active = generations.active(tx, record.store)
    by_code: dict[str, Reason] = {}
    for side in SIDES:
        store = record.side(side)
        survey = store_evidence.survey_store(tx, store, store.makers)
        facts = gathering.evidence_facts(tx, store, counting.count(tx, store, active, survey, tx.now))
        live = live_items.count_items(tx, active, survey, tx.now)
        for reason in verdict.evidence_reasons(replace(facts, orphans=live.orphans)):
            by_code[reason.code] = reason
    if by_code:
        next_step = record.store.command("recoverable")
        reasons = [Reason(code, _NO_PATH + reason.message, next_step) for code, reason in by_code.items()]
        raise Refused(reasons, repair_path_exists=False)


def require_all_probes(record: Record, probes_by_seal: dict[str, Probe]) -> None:
    """Require that these are the very probes to which the plan committed."""
    if records.commitment(probes_by_seal) != record.plan["probes"]["commitment"]:
        message = _NO_PATH + "some of the plan's probes have gone with their evidence."
        raise Refused([Reason("probes_lost", message, "make a new plan")], repair_path_exists=False)


def require_same_fingerprints(tx: Transaction, record: Record, spaces: Spaces) -> None:
    """Require that both sides are as the plan describes them, and that the store is still the old side."""
    changed = []
    for side in SIDES:
        current = inventory.describe(record.side(side), spaces[side], as_adopted=record.is_adopted(side))
        for part in inventory.differences(record.plan["sides"][side], current):
            changed.append(f"the {side} {part.replace('_', ' ')}")
    if not _is_on_old_side(tx, record):
        changed.append(f"{record.store.name}'s own {record.store.use}")
    if changed:
        message = f"These have changed since the plan was made: {', '.join(changed)}."
        raise Refused([Reason("fingerprint_changed", message, "put them back, or make a new plan")])


def measure_spaces(record: Record, budget: Budget) -> Spaces:
    """Return the embedding space that each side gives now. This calls the embedders, so hold no transaction."""
    return {side: inventory.measure_space(record.side(side), budget) for side in SIDES}


def current_losses(tx: Transaction, record: Record) -> Losses:
    """Return the evidence of the store that is gone, whether or not its loss was accepted."""
    return store_evidence.survey_store(tx, record.store, models=()).losses


def lost_since(tx: Transaction, record: Record, before: Losses, since: str) -> list[Reason]:
    """Return a reason for each kind of loss that is not in `before`. `since` names that moment, for the message.

    Accepting such a loss does not help, because what was measured rested on the evidence.
    """
    new_losses = evidence.subtract_losses(current_losses(tx, record), before)
    reasons = []
    for code, count in evidence.count_by_reason(new_losses).items():
        message = f"{_NO_PATH}{count:,} source events {verdict.fate(code)} since {since}."
        reasons.append(Reason(code, message, "accept the loss with a repair, then make a new plan and run it"))
    return reasons


def _is_on_old_side(tx: Transaction, record: Record) -> bool:
    """Return whether both the store's options and its active generation have the old side's recipe."""
    planned = recipes.recipe_fingerprint(record.side("old"))
    if planned != recipes.recipe_fingerprint(record.store):
        return False

    active = generations.active(tx, record.store)
    if record.is_adopted("old"):
        return active is None
    return active is not None and active.fingerprint == planned
