"""Survey a store's evidence: which events can be used, and which are gone and why.

As in the ledger, a set of one segment's events is an integer with a bit for each position.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import damage_records, events, visibility
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.models.specs import ModelSpec

Losses = dict[str, dict[str, int]]  # How many events are gone: by segment id, as text, and then by reason code.
_KEYS_AT_ONCE = 4000
_OVERHEAD_BYTES = 16  # what an event adds to a prompt besides its text


@dataclass(frozen=True)
class Evidence:
    """What a survey found in some segments."""

    segments: dict[int, Segment]  # all that were surveyed, by id
    usable: dict[int, int]  # by segment, the events that a rebuild may use; no set is empty
    losses: Losses

    @property
    def retained(self) -> int:
        """How many events can be used."""
        return sum(usable.bit_count() for usable in self.usable.values())

    def size(self, only: Iterable[int] | None = None) -> int:
        """Return about how many bytes of text can be used, in all the segments or `only` in those with these ids."""
        if only is None:
            only = self.usable
        total = 0
        for segment_id in only:
            segment = self.segments[segment_id]
            segment_bytes = segment.size + _OVERHEAD_BYTES * segment.events
            usable_events = self.usable.get(segment_id, 0).bit_count()
            total += segment_bytes * usable_events // segment.events
        return total

    def oldest_and_newest(self) -> set[int]:
        """Return the ids of the first and the last segment that can be used."""
        if not self.usable:
            return set()
        return {min(self.usable), max(self.usable)}

    def amended(self, changed: Collection[int], resurveyed: "Evidence") -> "Evidence":
        """Return a copy with a new survey in place of the segments that changed. Some may have left the scope."""
        surveyed = dict(self.segments)
        usable = dict(self.usable)
        losses = dict(self.losses)
        for segment_id in changed:
            surveyed.pop(segment_id, None)
            usable.pop(segment_id, None)
            losses.pop(str(segment_id), None)
        surveyed.update(resurveyed.segments)
        usable.update(resurveyed.usable)
        losses.update(resurveyed.losses)
        return Evidence(surveyed, usable, losses)


def survey(tx: Transaction, in_scope: list[Segment], models: Iterable[ModelSpec], at: float | None = None) -> Evidence:
    """Sort the segments' events into those that the models can use, now or `at` a later time, and those that are gone.

    No event is opened, so only damage that is on record counts. Without models, policy denies nothing.
    """
    now = tx.now if at is None else at
    retained = {segment.id: segment.retained(now) for segment in in_scope}
    with_events = [segment for segment in in_scope if retained[segment.id]]
    keyless = _without_source_key(tx, with_events)
    denied = denied_classes(tx, {segment.retention for segment in with_events}, models)
    damage = damage_records.known_damage(tx)

    usable = {}
    losses = {}
    for segment in in_scope:
        remaining = retained[segment.id]
        # An event counts under the first reason that applies to it.
        gone = {}
        if remaining != segment.all_events:
            gone = segment.gone(now)  # erased, restricted, lost, never_retained and expired
        if remaining and segment.id in keyless:
            gone["key_missing"] = remaining.bit_count()
            remaining = 0
        if segment.id in damage and remaining & damage[segment.id]:
            gone["corrupt"] = (remaining & damage[segment.id]).bit_count()
            remaining &= ~damage[segment.id]
        if remaining and segment.retention in denied:
            gone["policy_denied"] = remaining.bit_count()
            remaining = 0

        if remaining:
            usable[segment.id] = remaining
        if gone:
            losses[str(segment.id)] = gone
    return Evidence({segment.id: segment for segment in in_scope}, usable, losses)


def events_to_build(evidence: Evidence) -> dict[int, int]:
    """Return, by segment, the events from which items should be derived: the usable ones that no view hides."""
    hidden = visibility.out_of_view(evidence.segments.values())
    wanted = {}
    for segment_id, usable in evidence.usable.items():
        visible = usable & ~hidden.get(segment_id, 0)
        if visible:
            wanted[segment_id] = visible
    return wanted


def find_damage(tx: Transaction, evidence: Evidence, segment_ids: Iterable[int]) -> dict[int, int]:
    """Open these segments. For each in which a supposedly usable event is unreadable, return all that are."""
    chosen = (evidence.segments[segment_id] for segment_id in segment_ids)
    to_open = ((segment, segment.retained(tx.now)) for segment in chosen)
    damage = {}
    for opened in events.open_segments(tx, to_open):
        segment_id = opened.segment.id
        if opened.has_key and opened.unreadable & evidence.usable[segment_id]:
            damage[segment_id] = opened.unreadable
    return damage


def denied_classes(tx: Transaction, names: set[str], models: Iterable[ModelSpec]) -> set[str]:
    """Return those of the named retention classes that policy hides from any of the models.

    A class that the settings no longer have may have limited its models, so no model may see it.
    """
    classes = tx.ledger.config.classes
    denied = set()
    for model in models:
        policy = tx.ledger.policy(tx)
        for name in names:
            if name not in classes or not policy.model_may_see(model.name, model.remote, classes[name]):
                denied.add(name)
    return denied


def subtract_losses(losses: Losses, *written_off: Losses) -> Losses:
    """Return the losses that none of `written_off` accounts for, segment by segment and reason by reason."""
    remainder: Losses = {}
    for segment, counts in losses.items():
        credit: Counter[str] = Counter()
        for earlier in written_off:
            for reason, count in earlier.get(segment, {}).items():
                credit[_final_reason(reason)] += count

        for reason, count in counts.items():
            covered = min(count, credit[_final_reason(reason)])
            credit[_final_reason(reason)] -= covered
            if count > covered:
                remainder.setdefault(segment, {})[reason] = count - covered
    return remainder


def count_by_reason(losses: Mapping[str, Mapping[str, int]]) -> dict[str, int]:
    """Return how many events are gone for each reason, over all segments."""
    totals: Counter[str] = Counter()
    for counts in losses.values():
        totals.update(counts)
    return dict(totals)


def _without_source_key(tx: Transaction, among: list[Segment]) -> set[int]:
    """Return the ids of the segments whose source key the key store lacks."""
    keyless: set[int] = set()
    for key_ids in batching.batches((segment.source_key for segment in among), _KEYS_AT_ONCE):
        present = tx.ledger.keystore.get(key_ids)
        keyless.update(key_id.segment for key_id in key_ids if key_id not in present)
    return keyless


def _final_reason(reason: str) -> str:
    """Treat a restriction as the erasure in which it always ends, so that the loss need not be accepted twice."""
    if reason == "restricted":
        return "erased"
    return reason
