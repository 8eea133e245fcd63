"""Survey a store's scope: which events can be used, and which are gone and why."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.repair.models.specs import ModelSpec

Losses = dict[str, dict[str, int]]  # by segment id, as text; then by reason


@dataclass(frozen=True)
class Evidence:
    segments: dict[int, Segment]
    usable: dict[int, int]
    losses: Losses

    @property
    def retained(self) -> int:
        return sum(mask.bit_count() for mask in self.usable.values())

    def amended(self, changed: Collection[int], anew: "Evidence") -> "Evidence":
        """With a new survey in place of the segments that changed. Some of those may have left the scope."""
        names = set(map(str, changed))
        return Evidence(
            {each: segment for each, segment in self.segments.items() if each not in changed} | anew.segments,
            {each: mask for each, mask in self.usable.items() if each not in changed} | anew.usable,
            {each: gone for each, gone in self.losses.items() if each not in names} | anew.losses,
        )

    def size(self, only: Iterable[int] | None = None) -> int:
        """About how many bytes of text can be used."""
        found = (self.segments[each] for each in (self.usable if only is None else only))
        return sum((s.size + 16 * s.events) * self.usable.get(s.id, 0).bit_count() // s.events for s in found)


def survey(tx: Transaction, found: list[Segment], model: ModelSpec | None, at: float | None = None) -> Evidence:
    now = tx.now if at is None else at
    retained = {segment.id: mask for segment in found if (mask := segment.retained(now))}
    keyless: set[int] = set()
    for batch in batching.batches((segment.source_key for segment in found if segment.id in retained), 4000):
        keyless.update(key_id.segment for key_id in set(batch) - tx.ledger.keystore.get(batch).keys())
    denied = denied_classes(tx, {segment.retention for segment in found if segment.id in retained}, model)
    damage = events.known_damage(tx)
    usable, losses, doubted = {}, {}, keyless | damage.keys()
    for segment in found:
        mask = retained.get(segment.id, 0)
        if mask == segment.everything != 0 and segment.id not in doubted and segment.retention not in denied:
            usable[segment.id] = mask
            continue
        gone = segment.gone(now) if mask != segment.everything else {}
        for reason, unusable in (
            ("key_missing", mask if segment.id in keyless else 0),
            ("corrupt", damage.get(segment.id, 0)),
            ("policy_denied", mask if segment.retention in denied else 0),
        ):
            if mask & unusable:
                gone[reason] = (mask & unusable).bit_count()
                mask &= ~unusable
        if mask:
            usable[segment.id] = mask
        if gone:
            losses[str(segment.id)] = gone
    return Evidence({segment.id: segment for segment in found}, usable, losses)


def oldest_and_newest(found: Evidence) -> set[int]:
    return {min(found.usable), max(found.usable)} if found.usable else set()


def damage(tx: Transaction, found: Evidence, among: Iterable[int]) -> dict[int, int]:
    """Open these segments. Gives all the unreadable events of each in which one that counts as usable is unreadable."""
    wanted = ((found.segments[each], found.segments[each].retained(tx.now)) for each in among)
    return {
        opened.segment.id: opened.unreadable
        for opened in events.open_segments(tx, wanted)
        if opened.has_key and opened.unreadable & found.usable[opened.segment.id]
    }


def denied_classes(tx: Transaction, names: set[str], model: ModelSpec | None) -> set[str]:
    """A class that the settings no longer have may have limited its models, so none may see it."""
    if model is None:
        return set()
    policy, classes = tx.ledger.policy(tx), tx.ledger.config.classes
    return {
        name
        for name in names
        if name not in classes or not policy.model_may_see(model.name, model.remote, classes[name])
    }


def less(losses: Losses, *written_off: Losses) -> Losses:
    """The losses that none of these accounts for. A restriction always ends in an erasure, and is the same loss."""
    left = {}
    for segment, reasons in losses.items():
        credit: Counter[str] = Counter()
        for each in written_off:
            for reason, count in each.get(segment, {}).items():
                credit[_same_loss(reason)] += count
        remaining = {}
        for reason, count in reasons.items():
            covered = min(count, credit[_same_loss(reason)])
            credit[_same_loss(reason)] -= covered
            if count > covered:
                remaining[reason] = count - covered
        if remaining:
            left[segment] = remaining
    return left


def totals(losses: Mapping[str, Mapping[str, int]]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for reasons in losses.values():
        counts.update(reasons)
    return dict(counts)


def _same_loss(reason: str) -> str:
    return "erased" if reason == "restricted" else reason
