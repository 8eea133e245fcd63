"""All that a verdict needs to know of some segments, in a form that can be added up. No I/O.

counting.py gives the totals of one segment. Those of a subject, a page of subjects and a store are sums of them.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from operator import xor
from typing import NamedTuple

from sourcekeep.policy.decisions import FOREVER

Counts = Mapping[str, int]

NO_SEGMENT = 2**63 - 1  # in place of the id of the oldest segment, where there is none
_NOTHING: Counts = {}
_LATEST_KEPT = 2  # enough to name the last, and to tell one from several


class Totals(NamedTuple):
    """What is left of some evidence, and how far a generation reflects it. It is stored as JSON, in this order."""

    # The segments, whether or not they are in the store's scope
    segments: int = 0
    versions: int = 0  # their sum, by which the tenant's row shows that no change was missed
    valid_from: int = 0  # The totals hold from the last of their deadlines that has passed,
    valid_to: int = FOREVER  # until the next.

    # The evidence that a rebuild can use
    retained: int = 0  # events
    size: int = 0  # bytes
    classes: Counts = _NOTHING  # events, by retention class
    oldest: int = NO_SEGMENT  # the id of the first segment
    newest: int = 0  # and of the last
    next_expiry: int = FOREVER

    # The events that are gone, by reason
    missing: Counts = _NOTHING  # Nobody has accepted these.
    accepted: Counts = _NOTHING
    baseline: Counts = _NOTHING  # These were gone before the store was added.
    unsourced: int = 0  # how many of the missing `never_retained` are not events, but items of an adopted store
    denied_classes: Counts = _NOTHING  # the `policy_denied` events, by retention class
    newest_keyless: int = 0  # the id of the last segment that has no key
    expiries: Mapping[str, float] = _NOTHING  # the latest deadlines of missing events: each as text, and as a number
    erasures: Mapping[str, float] = _NOTHING  # the latest receipts for missing events, with their times
    at_stake: int = 0  # a keyed hash of which events are missing and which segments have orphans

    # The generation's items
    items: int = 0
    items_missing: int = 0
    orphans: int = 0  # counting those whose row is missing
    live_orphans: int = 0
    stale: int = 0  # events
    refreshable: int = 0  # the stale events and missing items that a refresh would mend
    behind_since: int = FOREVER  # when the oldest stale event had been recorded, at the latest
    copied: int = 0  # items in the copy of an adopted store

    def hold_at(self, time: float) -> bool:
        """Return whether these are the totals at that time too, provided that no segment has changed."""
        return self.valid_from <= time < self.valid_to

    def accepting(self, reasons: Collection[str]) -> "Totals":
        """Return the totals as they are once the losses of these kinds are accepted."""
        missing = {reason: count for reason, count in self.missing.items() if reason not in reasons}
        newly_accepted = {reason: count for reason, count in self.missing.items() if reason in reasons}
        return self._replace(missing=missing, accepted=add_counts([self.accepted, newly_accepted]))


def add(parts: Sequence[Totals]) -> Totals:
    """Return the totals of all the parts together. Their order makes no difference."""
    if not parts:
        return Totals()
    if len(parts) == 1:
        return parts[0]

    return Totals(
        segments=sum(part.segments for part in parts),
        versions=sum(part.versions for part in parts),
        valid_from=max(part.valid_from for part in parts),
        valid_to=min(part.valid_to for part in parts),
        retained=sum(part.retained for part in parts),
        size=sum(part.size for part in parts),
        classes=add_counts(part.classes for part in parts),
        oldest=min(part.oldest for part in parts),
        newest=max(part.newest for part in parts),
        next_expiry=min(part.next_expiry for part in parts),
        missing=add_counts(part.missing for part in parts),
        accepted=add_counts(part.accepted for part in parts),
        baseline=add_counts(part.baseline for part in parts),
        unsourced=sum(part.unsourced for part in parts),
        denied_classes=add_counts(part.denied_classes for part in parts),
        newest_keyless=max(part.newest_keyless for part in parts),
        expiries=_latest(part.expiries for part in parts),
        erasures=_latest(part.erasures for part in parts),
        at_stake=reduce(xor, (part.at_stake for part in parts)),
        items=sum(part.items for part in parts),
        items_missing=sum(part.items_missing for part in parts),
        orphans=sum(part.orphans for part in parts),
        live_orphans=sum(part.live_orphans for part in parts),
        stale=sum(part.stale for part in parts),
        refreshable=sum(part.refreshable for part in parts),
        behind_since=min(part.behind_since for part in parts),
        copied=sum(part.copied for part in parts),
    )


def add_counts(parts: Iterable[Counts]) -> Counts:
    """Add up counts that are kept by name."""
    total: Counter[str] = Counter()
    for counts in filter(None, parts):
        for name, count in counts.items():
            total[name] += count
    return dict(total)


def _latest(parts: Iterable[Mapping[str, float]]) -> Mapping[str, float]:
    """Return the few names that have the latest times."""
    dated = sorted((time, name) for times in parts for name, time in times.items())
    by_name = {name: time for time, name in dated}  # A name that comes twice keeps its later time.
    latest_names = sorted(by_name, key=lambda name: (by_name[name], name))[-_LATEST_KEPT:]
    return {name: by_name[name] for name in latest_names}
