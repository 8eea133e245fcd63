"""Compare the probes that a store has with those that are declared for it.

A probe is kept only with its evidence. So one whose events have yet to come, or have gone, is no difference.
"""

from dataclasses import dataclass

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.quality import stored_probes
from sourcekeep.repair.quality.probe import Probe
from sourcekeep.repair.quality.probe_evidence import NoHome, Placer
from sourcekeep.repair.quality.stored_probes import GivenProbes
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Skipped

_Wording = tuple[str, str, str]  # a probe's subject, question and answer


@dataclass(frozen=True)
class ProbeDifference:
    """How a store's probes differ from the declared ones. One that was edited is both added and removed."""

    wanted: GivenProbes = ()  # the declared ones that can be kept
    added: int = 0
    removed: int = 0
    skipped: tuple[Skipped, ...] = ()  # the declared ones that cannot

    @property
    def changes_anything(self) -> bool:
        return bool(self.added or self.removed)


def compare(tx: Transaction, store: Store, declared: GivenProbes) -> ProbeDifference:
    """Return the difference, and change nothing."""
    stored = {_wording(probe): probe for probe in stored_probes.of_store(tx, store, store.segments(tx))}
    placer = Placer(tx, store)

    wanted: dict[_Wording, tuple[str, Probe]] = {}
    skipped = []
    for where, probe in declared:
        wording = _wording(probe)
        if wording in wanted:
            continue
        try:
            wanted[wording] = (where, _as_kept(tx, store, placer, probe, stored.get(wording)))
        except NoHome as problem:
            skipped.append(Skipped(where, str(problem)))

    to_keep = {probe for _, probe in wanted.values()}
    kept = set(stored.values())
    return ProbeDifference(
        wanted=list(wanted.values()), added=len(to_keep - kept), removed=len(kept - to_keep), skipped=tuple(skipped)
    )


def _as_kept(tx: Transaction, store: Store, placer: Placer, probe: Probe, stored: Probe | None) -> Probe:
    """Return a declared probe as the store would keep it, or raise NoHome."""
    if probe == stored:
        return probe

    placed = placer.find(probe)
    if placed.homes:
        return placed.probe

    # The file outlives the events, and must not put back a probe that went with them.
    subject = tx.ledger.keys.subject(store.row.tenant, probe.subject)
    if any(segment.gone(tx.now) for segment in store.segments(tx, subject)):
        raise NoHome("no retained event holds its answer, which may have expired; give it sources")
    return probe


def _wording(probe: Probe) -> _Wording:
    return probe.subject, probe.question, probe.answer
