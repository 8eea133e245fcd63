"""What must hold for a run to start, and must still hold at its end and at the cutover.

Each `require_` function raises Refused if its condition does not hold.
"""

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.adoption import store_evidence
from sourcekeep.repair.migration import inventory
from sourcekeep.repair.migration.outcomes import SIDES, SideName
from sourcekeep.repair.migration.plan_probes import PlanProbes
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.stores import generations, recipes
from sourcekeep.repair.verdict import counting, gathering, verdict
from sourcekeep.results import Loss, Reason

Spaces = dict[SideName, Space | None]
_NO_PATH = "This repair path does not exist: "
# What policy takes from a ledger all day. A migration works on what remains, and any other reason stops it.
_ROUTINE_LOSSES = frozenset({"erased", "expired", "restricted", "never_retained"})


class Refused(Exception):
    """Ends a run or a cutover early. The reasons go into its report, so callers outside never see this."""

    def __init__(self, reasons: list[Reason], *, repair_path_exists: bool = True):
        self.reasons = reasons
        self.repair_path_exists = repair_path_exists


def require_evidence(tx: Transaction, record: Record) -> list[Loss]:
    """Require that some evidence is left, that none is at fault, and that the model of each side may see it all.

    A loss that somebody has accepted is no obstacle. Return the routine ones that nobody has.
    """
    active = generations.active(tx, record.store)
    by_code: dict[str, Reason] = {}
    for side in SIDES:
        store = record.side(side)
        survey = store_evidence.survey_store(tx, store, store.makers)
        facts = gathering.evidence_facts(tx, store, counting.count(tx, store, active, survey, tx.now))
        for reason in verdict.evidence_reasons(facts):
            if reason.code not in _ROUTINE_LOSSES or not survey.retained:
                by_code[reason.code] = reason
    if by_code:
        next_step = record.store.command("recoverable")
        reasons = [Reason(code, _NO_PATH + reason.message, next_step) for code, reason in by_code.items()]
        raise Refused(reasons, repair_path_exists=False)
    return [Loss(code, count) for code, count in facts.missing.items()]


def require_probes(tx: Transaction, record: Record) -> dict[str, Probe]:
    """Require that no probe has gone but with its evidence, and return by their ids those that remain."""
    probes = PlanProbes(tx, record)
    if probes.commitment() == record.plan["probes"]["commitment"]:
        return probes.remaining()

    if "probe_homes" not in record.work:
        message = "Some of the plan's probes have gone, and a plan of storage format 1 cannot tell which."
        raise Refused([Reason("probes_lost", message, "make a new plan")])
    if probes.are_missing_from(record.work["probe_homes"]):
        message = _NO_PATH + "some of the plan's probes are damaged or missing, though their evidence is there."
        raise Refused(
            [Reason("corrupt", message, "run 'sourcekeep verify', and make a new plan")], repair_path_exists=False
        )
    return probes.remaining()


def require_same_fingerprints(tx: Transaction, record: Record, spaces: Spaces) -> None:
    """Require that both sides are as the plan describes them, and that the store is still the old side."""
    changed = []
    for side in SIDES:
        current = inventory.describe(record.side(side), spaces[side], as_adopted=record.is_adopted(side))
        for part in inventory.differences(record.plan["sides"][side], current):
            changed.append(f"the {side} {part.replace('_', ' ')}")
    if not _is_on_old_side(tx, record):
        changed.append(f"{record.store.name}'s own {record.store.use}")
    elif _has_another_embedder(record):
        changed.append(f"{record.store.name}'s own embedder")
    if changed:
        message = f"These have changed since the plan was made: {', '.join(changed)}."
        raise Refused([Reason("fingerprint_changed", message, "put them back, or make a new plan")])


def require_as_tested(tx: Transaction, record: Record, spaces: Spaces) -> None:
    """Require that both sides are as planned, and that the generation that was tested is still staged."""
    require_same_fingerprints(tx, record, spaces)
    staged = record.staged(tx, "new")
    if staged is None or staged.id != record.work["tested"]:
        message = "The generation that was tested is no longer there."
        raise Refused([Reason("not_run", message, record.command("run"))])


def measure_spaces(record: Record, budget: Budget) -> Spaces:
    """Return the embedding space that each side gives now. This calls the embedders, so hold no transaction."""
    options = record.plan["options"]
    return {side: inventory.measure_space(record.side(side), options[side], budget) for side in SIDES}


def _is_on_old_side(tx: Transaction, record: Record) -> bool:
    """Return whether both the store's options and its active generation have the old side's recipe."""
    planned = recipes.recipe_fingerprint(record.side("old"))
    if planned != recipes.recipe_fingerprint(record.store):
        return False

    active = generations.active(tx, record.store)
    if record.is_adopted("old"):
        return active is None
    return active is not None and active.fingerprint == planned


def _has_another_embedder(record: Record) -> bool:
    """Return whether the store has left the old side's embedder. That of notes or facts is no part of a recipe."""
    return record.side("old").options.embedder != record.store.options.embedder
