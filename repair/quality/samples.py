"""Choose the subjects on whom a build is graded, and keep in memory what it yields for them."""

import random
from collections import Counter

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.engine.work import Built, Wanted
from sourcekeep.repair.stores import evidence
from sourcekeep.repair.stores.evidence import Evidence

SEGMENTS = 200  # Subjects are added to the sample until it has this many.


class Sample:
    """The output that keeps the results for some subjects. Those in `first` are taken first, and others at random."""

    def __init__(self, surveyed: Evidence, wanted: Wanted, first: set[bytes]):
        self.rng = random.Random(len(wanted))  # Grading goes on with it, so the same build gets the same grade.
        self.results: dict[int, Built] = {}  # by segment id
        self._subjects = self._choose_subjects(surveyed, wanted, first)
        self._segments = {
            segment.id: segment for segment in surveyed.segments.values() if segment.subject in self._subjects
        }
        buildable = evidence.events_to_build(surveyed).keys()
        self._needed = buildable & self._segments.keys()  # to have its subjects in full
        self.all_is_wanted = buildable <= wanted.keys()  # False in a drill of only some histories

    def takes(self, segment_id: int) -> bool:
        """Return whether the segment belongs to one of the sampled subjects."""
        return segment_id in self._segments

    def keep(self, results: list[Built]) -> None:
        """Keep the complete results of the sampled subjects."""
        for built in results:
            if built.complete and built.segment.subject in self._subjects:
                self.results[built.segment.id] = built

    def still_retained(self, tx: Transaction) -> list[Segment]:
        """Return the segments with a result, as they are now, that retain all the events that it was built from."""
        current = segments.by_id(tx, self.results)
        return [segment for segment in current if segment.retains(self.results[segment.id].covers, tx.now)]

    def of_whole_subjects(self, built: list[Segment]) -> list[Segment]:
        """Return all the segments of those subjects who have nothing to be built but what is in `built`."""
        unbuilt = self._needed - {segment.id for segment in built}
        subjects_in_part = {self._segments[segment_id].subject for segment_id in unbuilt}
        whole_subjects = {segment.subject for segment in built} - subjects_in_part
        return [segment for segment in self._segments.values() if segment.subject in whole_subjects]

    def _choose_subjects(self, surveyed: Evidence, wanted: Wanted, first: set[bytes]) -> set[bytes]:
        segment_counts = Counter(surveyed.segments[segment_id].subject for segment_id in wanted)
        candidates = self.rng.sample(list(segment_counts), len(segment_counts))
        candidates.sort(key=lambda subject: subject not in first)

        chosen = set()
        size = 0
        for subject in candidates:
            if size >= SEGMENTS:
                break
            chosen.add(subject)
            size += segment_counts[subject]
        return chosen
