"""Keep a store's totals by subject, so that a verdict counts again only the subjects for whom something has changed.

The totals are stored in pages of subjects, under one root page that has each page's hash and sum. A guarded row has
the root's hash, so none of them can be edited unnoticed. They describe the ledger at one version, and are brought up
to date whenever they are read:

1. Count afresh if anything that concerns all subjects has changed: the scope, the policy, or the damage on record.
2. Count again each subject who has a changed segment, a deadline that has passed, or newly written items.
3. Check that the segments' versions add up to the tenant's sum. Otherwise a change was hidden, so count afresh.
4. Count again the subjects of the oldest and the newest segment. If either comes out otherwise, count afresh.

Counting afresh is a full survey, which trusts nothing that was kept. A small store is always counted that way.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.base import leases
from sourcekeep.ledger.base.subject_pages import page_of
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation, SegmentRow, Tenant
from sourcekeep.ledger.histories import damage_records, kept_totals, pages, segments
from sourcekeep.ledger.histories.gaps import UNKNOWN_SUBJECT
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.adoption import store_evidence
from sourcekeep.repair.stores import evidence, generations, recipes, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import counting, totals
from sourcekeep.repair.verdict.totals import Totals

FEW_SEGMENTS = 512  # A survey of no more than these takes about as long as keeping their totals would.

BySubject = dict[bytes, Totals]

_KEEP_WAIT_SECONDS = 1.0


class StoreTotals:
    """The totals of a store, or of one subject in it, as one transaction sees them at the time `now`.

    Those of the whole store's active generation start from the ones that were kept. Any others are counted afresh.
    """

    def __init__(
        self, tx: Transaction, store: Store, generation: Generation | None, now: float, subject: bytes | None = None
    ):
        self.store = store
        self.were_wrong = False  # whether the totals that were kept have turned out to be damaged or untrue
        self.tx = tx
        self.generation = generation
        self.now = now
        self.subject = subject
        self._only_subject = subject or store.row.subject
        self._row = kept_totals.load(tx, store.row.id)
        self._basis = _basis(tx, store)
        self._unsourced = counting.count_unsourced(tx, store, generation)  # An adopted store's record has these.

        # By the page's number:
        self._sums: dict[int, Totals] = {}
        self._hashes: dict[int, str] = {}  # of the pages that are as they were kept
        self._pages: dict[int, BySubject] = {}  # those that have been read or counted

        self.ends = Evidence({}, {}, {})  # a survey that takes in the oldest and the newest usable segment
        self._is_active = store.row.active == (generation.id if generation else None)
        self._is_changed = True
        if not self._start_from_kept() or not self._catch_up():
            self.count_afresh()

    @classmethod
    def of_active(cls, tx: Transaction, store: Store) -> "StoreTotals":
        """Return the totals of the store's active generation now."""
        return cls(tx, store, generations.active(tx, store), tx.now)

    # Reading

    @property
    def total(self) -> Totals:
        """The sum over all subjects."""
        unsourced = [counted for subject, counted in self._unsourced.items() if self._is_counted(subject)]
        return totals.add([*self._sums.values(), *unsourced])

    @property
    def is_large(self) -> bool:
        """Whether there are too many segments to look at them all each time."""
        return not self._only_subject and sum(page.segments for page in self._sums.values()) > FEW_SEGMENTS

    @property
    def items_doubted(self) -> bool:
        """Whether a drill or `verify` has found damage that the totals may not show."""
        return self._row.items_doubted

    def of_subject(self, subject: bytes) -> Totals:
        """Return one subject's own totals."""
        parts = [self._page(page_of(subject)).get(subject), self._unsourced.get(subject)]
        return totals.add([part for part in parts if part is not None])

    def subjects(self, after: bytes = b"") -> Iterator[bytes]:
        """Yield the keyed hash of each subject, in order, from the first that is greater than `after`."""
        unsourced = _by_page(self._unsourced)
        first_page = page_of(after) if after else 0
        for number in sorted(self._sums.keys() | unsourced.keys()):
            if number >= first_page:
                on_page = self._page(number).keys() | unsourced.get(number, {}).keys()
                yield from (subject for subject in sorted(on_page) if subject > after and self._is_counted(subject))

    def subjects_where(self, has: Callable[[Totals], object]) -> set[bytes]:
        """Return the subjects whose segments meet a condition. It must hold for any sum that they are a part of."""
        numbers = [number for number, page_sum in self._sums.items() if has(page_sum)]
        return {subject for number in numbers for subject, counted in self._page(number).items() if has(counted)}

    def total_if(self, changed: Mapping[int, Segment]) -> Totals:
        """Return the sum as it would be if these segments were in place of the stored ones. That change then stays."""
        tenant = self.store.row.tenant
        subjects = {segment.subject for segment in changed.values() if segment.tenant == tenant}
        theirs = segments.of_subjects(self.tx, tenant, filter(self._is_counted, subjects))
        self._put(self._count([changed.get(segment.id, segment) for segment in theirs])[0])
        self._is_active = False  # They must not be kept.
        return self.total

    # Counting

    def count_afresh(self) -> None:
        """Survey every segment. Raise guarded.Altered if any was dropped or put back."""
        theirs = []
        if not self.subject or self.store.covers_subject(self.subject):
            theirs = store_evidence.load_segments(self.tx, self.store, self._only_subject)
        by_subject, self.ends = self._count(theirs)
        self._hashes = {}
        self._pages = _by_page(by_subject)
        self._sums = {number: totals.add(list(page.values())) for number, page in self._pages.items()}
        self._is_changed = True

    def _start_from_kept(self) -> bool:
        """Take step 1, and return whether the totals that were kept can be brought up to date."""
        row = self._row
        if self._only_subject or not self._is_active or not row.root:
            return False
        if row.basis != self._basis or row.generation != self.store.row.active:
            return False

        root = pages.read(self.tx, self._owner, [row.root]).get(row.root)
        if root is None:
            self.were_wrong = True
            return False
        for number, digest, page_sum in root:
            self._hashes[number] = digest
            self._sums[number] = Totals(*page_sum)
        self._is_changed = bool(row.outdated)

        allowed = {name for page_sum in self._sums.values() for name in page_sum.classes}
        denied = {name for page_sum in self._sums.values() for name in page_sum.denied_classes}
        return evidence.denied_classes(self.tx, allowed | denied, self.store.known_makers) == denied

    def _catch_up(self) -> bool:
        """Take steps 2 to 4, and return whether the totals have passed."""
        tx = self.tx
        tenant = self.store.row.tenant
        guarded.require_latest(tx, Tenant, [tenant])
        versions = tx.tenant(tenant).segment_versions

        # 2. Count again whoever may have changed.
        subjects = set(map(bytes.fromhex, self._row.outdated))
        subjects |= self.subjects_where(lambda counted: not counted.hold_at(self.now))
        if self._versions() != versions:
            changed = select(col(SegmentRow.subject)).where(col(SegmentRow.changed) > self._row.version)
            subjects.update(tx.db.execute(changed.where(col(SegmentRow.tenant) == tenant)).scalars())
        self._put(self._count(segments.of_subjects(tx, tenant, subjects))[0])

        # 3. Check the versions, and 4. the two ends.
        agrees = self._versions() == versions and self._ends_agree()
        self.were_wrong |= not agrees
        return agrees

    def _ends_agree(self) -> bool:
        page_sums = [page_sum for page_sum in self._sums.values() if page_sum.retained]
        ends = set()
        if page_sums:
            ends = {min(page_sum.oldest for page_sum in page_sums), max(page_sum.newest for page_sum in page_sums)}

        subjects = {segment.subject for segment in segments.by_id(self.tx, ends)}
        by_subject, surveyed = self._count(segments.of_subjects(self.tx, self.store.row.tenant, subjects))
        same = all(self._page(page_of(subject)).get(subject) == counted for subject, counted in by_subject.items())
        self.ends = surveyed
        return same and ends <= surveyed.usable.keys()

    def _count(self, theirs: list[Segment]) -> tuple[BySubject, Evidence]:
        """Return the totals of the subjects who have just these segments, with the survey that they came from."""
        store = self.store
        surveyed = evidence.survey(self.tx, list(filter(store.covers_segment, theirs)), store.known_makers, self.now)
        return counting.count_by_subject(self.tx, store, self.generation, surveyed, self.now, theirs), surveyed

    def _put(self, by_subject: BySubject) -> None:
        for number, new_totals in _by_page(by_subject).items():
            page = self._page(number)
            if new_totals.items() <= page.items():
                continue
            self._pages[number] = page | new_totals
            self._sums[number] = totals.add(list(self._pages[number].values()))
            self._hashes.pop(number, None)
            self._is_changed = True

    def _page(self, number: int) -> BySubject:
        """Return the totals of a page's subjects. If the page is lost, everything is counted afresh."""
        if number in self._hashes and number not in self._pages:
            digest = self._hashes[number]
            stored = pages.read(self.tx, self._owner, [digest]).get(digest)
            if stored is None:
                self.were_wrong = True
                self.count_afresh()
            else:
                self._pages[number] = {bytes.fromhex(subject): Totals(*fields) for subject, fields in stored.items()}
        return self._pages.get(number, {})

    def _versions(self) -> int:
        return sum(page_sum.versions for page_sum in self._sums.values())

    def _is_counted(self, subject: bytes) -> bool:
        return not self._only_subject or subject in (self._only_subject, UNKNOWN_SUBJECT)

    # Keeping

    def keep(self) -> None:
        """Save the totals after their transaction has ended, unless that means a long wait or fails."""
        if not self._is_worth_saving():
            return
        brief = leases.TimeLimit(lambda: _KEEP_WAIT_SECONDS, leases.WaitedTooLong, reached=True)
        with suppress(SourcekeepError, OSError), leases.limiting_waits(brief), self.tx.ledger.write() as tx:
            self.save(tx)

    def save(self, tx: Transaction) -> None:
        """Save the totals in a write transaction, unless they have been saved or called into question meanwhile."""
        row = kept_totals.load(tx, stores.reload_row(tx, self.store).id)
        if not self._is_worth_saving() or row.changed != self._row.changed:
            return

        changed_pages = {
            str(number): {subject.hex(): counted for subject, counted in self._pages[number].items()}
            for number in self._sums.keys() - self._hashes.keys()
        }
        self._hashes |= {int(number): digest for number, digest in pages.write(tx, self._owner, changed_pages).items()}
        root = [(number, digest, self._sums[number]) for number, digest in sorted(self._hashes.items())]
        row.root = pages.write(tx, self._owner, {"root": root})["root"]
        pages.keep_only(tx, self._owner, [row.root, *self._hashes.values()])

        row.basis = self._basis
        row.generation = self.store.row.active
        row.version = self.tx.version
        row.outdated = []
        guarded.save(tx, row)

    def _is_worth_saving(self) -> bool:
        is_forecast = self.now != self.tx.now
        return self._is_changed and self._is_active and self.is_large and not is_forecast

    @property
    def _owner(self) -> str:
        return kept_totals.owner_of_pages(self.store.row.id)


def catch_up(store: Store) -> Totals:
    """Bring the totals that are kept of a store up to date, and return their sum."""
    with store.runtime.ledger.read() as tx:
        counted = StoreTotals.of_active(tx, stores.from_row(store.runtime, stores.reload_row(tx, store)))
    counted.keep()
    return counted.total


def _basis(tx: Transaction, store: Store) -> str:
    damage = sorted((segment_id, f"{mask:x}") for segment_id, mask in damage_records.known_damage(tx).items())
    return recipes.fingerprint([tx.state.origin, store.options.retention, damage])


def _by_page(by_subject: BySubject) -> dict[int, BySubject]:
    by_page: dict[int, BySubject] = defaultdict(dict)
    for subject, counted in by_subject.items():
        by_page[page_of(subject)][subject] = counted
    return dict(by_page)
