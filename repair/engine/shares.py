"""One worker's part in a shared repair: take a share of the segments, build it, and take the next.

A share is taken by moving the offer's cursor, and is never given back. The next is taken while the last is still
being built, so that the model is never idle.
"""

import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator

from sourcekeep.repair.engine import dividing, offers, planning
from sourcekeep.repair.engine.building import Build
from sourcekeep.repair.engine.loading import Maker
from sourcekeep.repair.engine.staging import Staging
from sourcekeep.repair.engine.work import Built, Counts, Wanted
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.stores.evidence import Evidence

_SHARE_BYTES = 128 << 10
_SAVE_SECONDS = 1.0  # All workers take turns at the ledger, so each writes less often than one alone would.


class Shares:
    """The segments of a job that no reusable generation has, and this worker's build of those that it takes.

    `on_saved` is told how many segments all the workers have finished.
    """

    def __init__(
        self,
        job: str,
        staging: Staging,
        surveyed: Evidence,
        budget: Budget,
        on_saved: Callable[[int], None] = lambda finished: None,
    ):
        self._job = job
        self._staging = staging
        self._surveyed = surveyed
        self._on_saved = on_saved
        self._ledger = staging.store.runtime.ledger
        self._build = Build(staging.store, budget)

        self.wanted = self._missing_everywhere()
        self._groups = self._group_segments()
        self._group_ids = sorted(self._groups)
        self._unsaved: set[Built] = set()
        self._saved_at = time.monotonic()

    def are_several(self) -> bool:
        """Return whether there is more than one share, so that a helper would have something to do."""
        first_share, _ = self._share_after(-1)
        return len(first_share) < len(self.wanted)

    def build(self, builder: Maker, go_on: Callable[[], bool] = lambda: True) -> None:
        """Build shares until none is left, or `go_on` says no."""
        shares = self._take_shares(go_on)
        try:
            self._build.run(builder, self.wanted, outputs=[self], reusable=self._staging.reusable, batches=shares)
        finally:
            self._save()

    def keep(self, results: list[Built]) -> None:
        """Gather the build's results, and save them if it is time."""
        self._unsaved.update(results)
        if time.monotonic() - self._saved_at >= _SAVE_SECONDS:
            self._save()

    def _missing_everywhere(self) -> Wanted:
        staging = self._staging
        with self._ledger.read() as tx:
            missing = planning.missing_from_generation(tx, staging.generation, self._surveyed)
            if staging.base is None:
                return missing
            missing_from_base = planning.missing_from_generation(tx, staging.base, self._surveyed)
        return {segment_id: mask for segment_id, mask in missing.items() if segment_id in missing_from_base}

    def _take_shares(self, go_on: Callable[[], bool]) -> Iterator[Wanted]:
        while go_on():
            with offers.changing(self._ledger, self._job) as offer:
                share: Wanted = {}
                if offer.generation == self._staging.generation.id:
                    share, offer.taken_through = self._share_after(offer.taken_through)

            if not share:
                return
            yield share

    def _group_segments(self) -> dict[int, list[int]]:
        """Return the ids of the segments that are built together, by the lowest. A pipeline takes a subject's."""
        if not self._staging.store.options.pipeline:
            return {segment_id: [segment_id] for segment_id in self.wanted}

        by_subject = defaultdict(list)
        for segment_id in self.wanted:
            by_subject[self._surveyed.segments[segment_id].subject].append(segment_id)
        return {min(segment_ids): segment_ids for segment_ids in by_subject.values()}

    def _share_after(self, cursor: int) -> tuple[Wanted, int]:
        """Return the share that follows the group whose id is `cursor`, and the cursor after it."""
        most_groups = 1 if self._staging.store.options.pipeline else dividing.SEGMENTS_AT_ONCE
        start = bisect_right(self._group_ids, cursor)

        share = {}
        size = 0
        for group_id in self._group_ids[start : start + most_groups]:
            if size >= _SHARE_BYTES:
                break
            cursor = group_id
            for segment_id in self._groups[group_id]:
                share[segment_id] = self.wanted[segment_id]
                size += self._surveyed.segments[segment_id].size
        return share, cursor

    def _save(self) -> None:
        """Write the results and their counts in one transaction, so that each part counts once whoever is killed."""
        results = [built for built in self._unsaved if not built.withdrawn]
        self._unsaved.clear()
        rows = self._staging.encode_changed(results)
        if rows:
            complete = [built for built in results if built.complete]
            with self._ledger.write() as tx:
                self._staging.write(tx, results, rows)
                finished = offers.add_counts(tx, self._job, len(complete), self._build.counts)
                self._build.counts = Counts()
                self._on_saved(finished)
        self._saved_at = time.monotonic()
