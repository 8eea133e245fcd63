"""Decide whether a store can be rebuilt from source. `decide` is a pure function of `Facts`, and does no I/O.

The rules that it keeps, each with the reason codes that it gives and the function below that gives them:

A store is `unavailable` if

1. the ledger cannot be relied on, or policy refuses the store's reader. Its evidence is then not examined.
       corrupt, policy_denied                                   evidence_reasons, from faults.py
2. any required event is gone, or may not be used.
       erased, expired, never_retained, lost, restricted,
       policy_denied, key_missing, corrupt                      _missing_evidence
3. the generation holds items that have outlived their source.
       orphans                                                  _orphans
4. no event is left to rebuild from, even if every loss was accepted.
       no_evidence, after the codes of those losses             _no_evidence
5. the run that counts failed, or a rebuild gave back too few of an adopted store's own items.
       drill_failed                                             _failed_run
6. a rebuild at today's size would pass a limit.
       over_limit                                               _over_limit

Otherwise it is `unproven` if

7. no rebuild has passed lately with today's recipe, model, limits and gates.
       never_drilled, recipe_changed, drill_stale               _lack_of_proof
8. an adopted store's own items have not been compared with a rebuild lately.
       not_compared                                             _not_compared

Otherwise it is `recoverable`. Throughout:

- Every reason that applies is listed, in this order.
- Each has a cause: `policy` if it was meant to go, `proof` if nothing recent shows that it works, or else `fault`.
- It fails closed. Any reason at all rules out `recoverable`, and a code that is not known here means `unavailable`.
- The state of the items never counts, since that is what a repair is for.

If the keys or the rows are in such a state that no facts can be gathered, nothing is decided here. The store is
`unavailable` with `key_missing`, `lost` or `corrupt`, which `reason_for_error` in faults.py gives.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sourcekeep.ledger.base.times import iso_second
from sourcekeep.repair.stores.proving import ModelChange
from sourcekeep.results import Cause, Limits, Reason, Spend, Status

EXIT_STATUS = {"recoverable": 0, "unproven": 3, "unavailable": 4}
_UNPROVEN_CODES = frozenset({"never_drilled", "drill_stale", "recipe_changed", "not_compared"})
_POLICY_CODES = frozenset(
    {"erased", "expired", "never_retained", "restricted", "policy_denied", "orphans", "no_evidence"}
)
_MAX_CLOCK_SKEW = 300  # seconds; a run that is dated further ahead than this was dated by a wrong clock

# What befell the events under each code. `survey` in stores/evidence.py sorts events into these.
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
    """A finished drill or repair, which may have failed. stores/proving.py chooses the ones that count."""

    kind: str
    passed: bool
    finished: float
    fresh_until: float
    failure: str = ""  # the messages of the reasons for which it failed

    def is_fresh(self, now: float) -> bool:
        """Return whether it is neither too old nor dated in the future."""
        return self.finished - _MAX_CLOCK_SKEW <= now <= self.fresh_until


@dataclass(frozen=True)
class Facts:
    """All that a verdict depends on."""

    now: float
    retained: int  # how many events a rebuild can use
    limits: Limits

    # What is gone. The mappings are by reason code.
    missing: Mapping[str, int] = field(default_factory=dict)  # required events
    written_off: Mapping[str, int] = field(default_factory=dict)  # events that are not required
    loss_dates: Mapping[str, str] = field(default_factory=dict)  # a phrase that says when, and under which receipt
    unsourced: int = 0  # how many of the missing `never_retained` are not events, but items of an adopted store
    orphans: int = 0
    fault: Reason | None = None  # why no evidence can be used at all
    refused_reader: Reason | None = None  # why no rebuild could pass its gate of answers

    # What past runs show.
    proof: Proof | None = None
    proven_otherwise: bool = False  # whether any rebuild has passed, perhaps with another recipe or other limits
    changed_model: ModelChange | None = None  # since the proof
    estimate: Spend | None = None  # of a rebuild at today's size
    adopted: bool = False
    comparison: Proof | None = None  # the last drill that compared an adopted store's items with a rebuild
    doubted_clock: Reason | None = None  # which may be why a proof seems stale

    @property
    def required(self) -> int:
        """How many events a rebuild needs."""
        return self.retained + sum(self.missing.values())


class Decision(NamedTuple):
    """A status, with every reason why it is not `recoverable`."""

    status: Status
    reasons: list[Reason]

    @property
    def codes(self) -> list[str]:
        """The reasons' codes, in order."""
        return [reason.code for reason in self.reasons]


def decide(facts: Facts) -> Decision:
    """Apply the rules at the top of this module."""
    reasons = [
        *evidence_reasons(facts),  # rules 1 to 4
        *_failed_run(facts),  # rule 5
        *_over_limit(facts),  # rule 6
        *_lack_of_proof(facts),  # rule 7
        *_not_compared(facts),  # rule 8
    ]
    reasons = with_causes(reasons)
    if any(reason.cause != "proof" for reason in reasons):
        return Decision("unavailable", reasons)
    if reasons:
        return Decision("unproven", reasons)
    return Decision("recoverable", [])


def evidence_reasons(facts: Facts) -> list[Reason]:
    """Return the reasons that concern the evidence. A repair or a migration checks these alone before it builds."""
    if fault := facts.fault or facts.refused_reader:
        return with_causes([fault])  # rule 1
    reasons = [
        *_missing_evidence(facts),  # rule 2
        *_orphans(facts),  # rule 3
        *_no_evidence(facts),  # rule 4
    ]
    return with_causes(reasons)


def with_causes(reasons: list[Reason]) -> list[Reason]:
    """Return the reasons, each with its cause. A code that is not known here is a fault."""
    return [replace(reason, cause=_cause(reason.code)) for reason in reasons]


def fate(code: str) -> str:
    """Return the words that end "These events ..." for a code."""
    return _FATES.get(code, "cannot be used")


def _cause(code: str) -> Cause:
    if code in _UNPROVEN_CODES:
        return "proof"
    if code in _POLICY_CODES:
        return "policy"
    return "fault"


def _in_order(by_code: Mapping[str, int]) -> list[tuple[str, int]]:
    """Return counts of events in the order of _FATES, so that a verdict does not depend on how they were added up."""
    order = [*_FATES, *sorted(by_code.keys() - _FATES.keys())]
    return [(code, by_code[code]) for code in order if code in by_code]


def _missing_evidence(facts: Facts) -> Iterator[Reason]:
    for code, count in _in_order(facts.missing):
        yield Reason(code, _describe_loss(facts, code, count))


def _orphans(facts: Facts) -> Iterator[Reason]:
    if facts.orphans:
        yield Reason("orphans", f"{facts.orphans:,} items have no source left here, and cannot be derived again.")


def _no_evidence(facts: Facts) -> Iterator[Reason]:
    if facts.retained:
        return
    for code, count in _in_order(facts.written_off):
        if code not in facts.missing:  # Otherwise rule 2 has given the code.
            yield Reason(code, f"{count:,} source events {fate(code)}.")
    yield Reason("no_evidence", "There is no source event to rebuild from.")


def _failed_run(facts: Facts) -> Iterator[Reason]:
    run = _first_failure(facts)
    if run:
        message = f"The {run.kind} of {iso_second(run.finished)} failed. {run.failure}"
        yield Reason("drill_failed", message.strip())


def _over_limit(facts: Facts) -> Iterator[Reason]:
    if facts.estimate is None:
        return
    excesses = facts.estimate.exceeds(facts.limits)
    if excesses:
        yield Reason("over_limit", f"At today's size a rebuild would take about {'; '.join(excesses)}.")


def _lack_of_proof(facts: Facts) -> Iterator[Reason]:
    proof = facts.proof
    if proof is None and facts.proven_otherwise:
        yield Reason("recipe_changed", "The recipe, limits or scope have changed since a rebuild last passed.")
    elif proof is None:
        yield Reason("never_drilled", "No drill or full repair has passed yet.")
    elif not proof.passed:
        return  # Rule 5 has given a worse reason.
    elif facts.changed_model:
        before, since = facts.changed_model
        yield Reason("recipe_changed", f"The last rebuild was by {before}, but {since} has answered in its place.")
    elif not proof.is_fresh(facts.now):
        message = _describe_staleness(proof, facts.now)
        doubt = facts.doubted_clock
        if doubt:
            yield Reason("drill_stale", f"{message} {doubt.message}", doubt.next_step)
        else:
            yield Reason("drill_stale", message)


def _not_compared(facts: Facts) -> Iterator[Reason]:
    if not facts.adopted:
        return
    if _first_failure(facts):
        return  # Rule 5 has given a worse reason.
    if facts.comparison is None or not facts.comparison.is_fresh(facts.now):
        yield Reason("not_compared", "No recent drill has compared the adopted store's items with a rebuild.")


def _first_failure(facts: Facts) -> Proof | None:
    for run in (facts.proof, facts.comparison):
        if run and not run.passed:
            return run
    return None


def _describe_loss(facts: Facts, code: str, count: int) -> str:
    lost_items = 0
    if code == "never_retained":
        lost_items = facts.unsourced
    lost_events = count - lost_items

    sentences = []
    if lost_events > 0:
        required_events = facts.required - facts.unsourced
        when = facts.loss_dates.get(code, "")
        sentences.append(f"{lost_events:,} of {required_events:,} source events {fate(code)}{when}.")
    if lost_items:
        sentences.append(f"The source of {lost_items:,} of the adopted store's items was never retained.")
    return " ".join(sentences)


def _describe_staleness(proof: Proof, now: float) -> str:
    passed_at = iso_second(proof.finished)
    if proof.finished > now:
        return f"The last rebuild passed at {passed_at}, which lies in the future."
    return f"The last rebuild passed at {passed_at}, which is too long ago."
