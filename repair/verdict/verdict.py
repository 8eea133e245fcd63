"""Can this store be rebuilt from source? One pure function, which fails closed.

The rules, worst first. All reasons that apply are listed.

- unavailable: required evidence is gone or may not be used, the generation holds orphans, or there is no evidence.
- unavailable: the last drill or repair with today's recipe failed, or its spend at today's size is over the limits.
- unavailable: a rebuild gave back too few of an adopted store's own items.
- unproven: no drill or from-scratch repair has passed under today's recipe and limits, or the last is no longer fresh.
- unproven: an adopted store's own items have not been compared with a rebuild, or not lately.
- recoverable: otherwise. The state of the items never counts: that is what repair is for.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sourcekeep.ledger.base.times import iso_second
from sourcekeep.results import Limits, Reason, Spend, Status

UNPROVEN = frozenset({"never_drilled", "drill_stale", "recipe_changed", "not_compared"})
_CLOCKS_APART = 300  # seconds; a run that is dated further ahead than this was dated by a wrong clock
EXIT_STATUS = {"recoverable": 0, "unproven": 3, "unavailable": 4}
_FATES = {
    "erased": "were erased",
    "expired": "expired",
    "never_retained": "were never retained",
    "lost": "were lost to a restore, or in capture",
    "restricted": "are restricted, awaiting erasure",
    "policy_denied": "may not be shown to the store's model",
    "key_missing": "have no key in the key store",
    "corrupt": "are damaged",
}


@dataclass(frozen=True)
class Proof:
    """A finished drill or repair. proving.py chooses the ones that count."""

    kind: str
    passed: bool
    finished: float
    fresh_until: float
    failure: str = ""

    def is_fresh(self, now: float) -> bool:
        return self.finished - _CLOCKS_APART <= now <= self.fresh_until


@dataclass(frozen=True)
class Facts:
    now: float
    retained: int
    limits: Limits
    missing: Mapping[str, int] = field(default_factory=dict)  # required events, by reason
    written_off: Mapping[str, int] = field(default_factory=dict)  # gone, and not required
    notes: Mapping[str, str] = field(default_factory=dict)  # by reason: when, and under which receipt
    unsourced: int = 0  # how many of the missing `never_retained` are items of an adopted store
    orphans: int = 0
    proof: Proof | None = None
    proven_otherwise: bool = False  # whether a run passed under another recipe or other limits
    changed_model: tuple[str, str] | None = None  # what answered for the proof, and what has answered since
    adopted: bool = False
    comparison: Proof | None = None  # the last drill that compared an adopted store's items with a rebuild
    doubted_clock: Reason | None = None
    estimate: Spend | None = None
    fault: Reason | None = None  # the keys do not open, or are out of step with the ledger

    @property
    def required(self) -> int:
        return self.retained + sum(self.missing.values())


def decide(facts: Facts) -> tuple[Status, list[Reason]]:
    reasons = [*evidence_reasons(facts), *_rebuild_reasons(facts)]
    if not reasons:
        return "recoverable", []
    return "unproven" if all(reason.code in UNPROVEN for reason in reasons) else "unavailable", reasons


def evidence_reasons(facts: Facts) -> list[Reason]:
    if facts.fault:
        return [facts.fault]
    reasons = [Reason(code, _loss(facts, code, count)) for code, count in facts.missing.items()]
    if facts.orphans:
        reasons.append(
            Reason("orphans", f"{facts.orphans:,} items have no source left here, and cannot be derived again.")
        )
    if not facts.retained:
        earlier = {code: count for code, count in facts.written_off.items() if code not in facts.missing}
        reasons += [Reason(code, f"{count:,} source events {fate(code)}.") for code, count in earlier.items()]
        reasons.append(Reason("no_evidence", "There is no source event to rebuild from."))
    return reasons


def _rebuild_reasons(facts: Facts) -> list[Reason]:
    reasons = []
    if failed := next((each for each in (facts.proof, facts.comparison) if each and not each.passed), None):
        message = f"The {failed.kind} of {iso_second(failed.finished)} failed. {failed.failure}"
        reasons.append(Reason("drill_failed", message.strip()))
    if facts.estimate and (excess := facts.estimate.exceeds(facts.limits)):
        reasons.append(Reason("over_limit", f"At today's size a rebuild would take about {'; '.join(excess)}."))
    if unproven := _lack_of_proof(facts):
        reasons.append(unproven)
    if facts.adopted and not failed and not _compared_lately(facts):
        reasons.append(Reason("not_compared", "No recent drill has compared the adopted store's items with a rebuild."))
    return reasons


def _lack_of_proof(facts: Facts) -> Reason | None:
    proof = facts.proof
    if proof is None and facts.proven_otherwise:
        return Reason("recipe_changed", "The recipe, limits or scope have changed since a rebuild last passed.")
    if proof is None:
        return Reason("never_drilled", "No drill or full repair has passed yet.")
    if not proof.passed:
        return None
    if facts.changed_model:
        before, since = facts.changed_model
        return Reason("recipe_changed", f"The last rebuild was by {before}, but {since} has answered in its place.")
    if proof.is_fresh(facts.now):
        return None

    why = "lies in the future" if proof.finished > facts.now else "is too long ago"
    message = f"The last rebuild passed at {iso_second(proof.finished)}, which {why}."
    if doubt := facts.doubted_clock:
        return Reason("drill_stale", f"{message} {doubt.message}", doubt.next_step)
    return Reason("drill_stale", message)


def _compared_lately(facts: Facts) -> bool:
    return facts.comparison is not None and facts.comparison.is_fresh(facts.now)


def fate(code: str) -> str:
    return _FATES.get(code, "cannot be used")


def _loss(facts: Facts, code: str, count: int) -> str:
    items, required = facts.unsourced if code == "never_retained" else 0, facts.required - facts.unsourced
    events = f"{count - items:,} of {required:,} source events {fate(code)}{facts.notes.get(code, '')}."
    adopted = f"The source of {items:,} of the adopted store's items was never retained."
    return " ".join([events] * (count > items) + [adopted] * bool(items))
