"""Survey a store's evidence: which events can be used, and which are gone and why.

As in the ledger, a set of one segment's events is an integer with a bit for each position.
"""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import damage_records, events, segments, visibility
from sourcekeep.ledger.histories.accepted_losses import Losses
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.keys.keystore import KeyId
from sourcekeep.repair.models.specs import ModelSpec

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

    def without(self, segment_ids: Container[int]) -> "Evidence":
        """Return a copy in which nothing of these segments can be used."""
        usable = {segment_id: mask for segment_id, mask in self.usable.items() if segment_id not in segment_ids}
        return Evidence(self.segments, usable, self.losses)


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
    """Return, by segment, the events from which items should be derived: the usable ones that no view hides.

    Item corrections are not among them, since views read those as they are.
    """
    hidden = visibility.out_of_view(evidence.segments.values())
    wanted = {}
    for segment_id, usable in evidence.usable.items():
        visible = usable & ~hidden.get(segment_id, 0) & ~evidence.segments[segment_id].item_corrections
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
    """Return the ids of the segments whose source key the key store has lost.

    A deletion that is under way is no such loss. The key store is not a part of the transaction, so it may lack a key
    that was destroyed since the transaction began, or one that is about to be made for the survivors of an erasure.
    """
    keyless = _lacking_keys(tx, among)
    if not keyless:
        return set()

    # The survivors' key is stored before the older one goes, so the older one is looked for first.
    older_keys = [KeyId(segment.id, "source", older) for segment in keyless for older in range(segment.revision)]
    awaiting_key = {key_id.segment for key_id in tx.ledger.keystore.get(older_keys)}
    keyless = _lacking_keys(tx, [segment for segment in keyless if segment.id not in awaiting_key])

    with tx.ledger.read() as later:
        as_now = segments.by_id(later, [segment.id for segment in keyless])
    still_needed = {segment.source_key for segment in as_now if segment.source_kept}
    return {segment.id for segment in keyless if segment.source_key in still_needed}


def _lacking_keys(tx: Transaction, among: list[Segment]) -> list[Segment]:
    lacking = []
    for batch in batching.batches(among, _KEYS_AT_ONCE):
        present = tx.ledger.keystore.get([segment.source_key for segment in batch])
        lacking += [segment for segment in batch if segment.source_key not in present]
    return lacking


def _final_reason(reason: str) -> str:
    """Treat a restriction as the erasure in which it always ends, so that the loss need not be accepted twice."""
    if reason == "restricted":
        return "erased"
    return reason
