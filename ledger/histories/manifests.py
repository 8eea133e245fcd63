"""A generation's manifest: the list of its rows of memory, whichever generation wrote them.

The list is kept in pages, by subject, and the generation's own row has each page's hash. A generation that changes
one subject writes one page and that subject's new rows. It shares all the others with the generation before it.

A page or a row stays for as long as any generation that is not pruned lists it. A generation that has no number
(one that is staged, or holds probes or a copy) simply has the rows that it wrote, unless it is finished and waiting.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import false
from sqlmodel import col

from sourcekeep.ledger.base.subject_pages import page_of
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation, Memory
from sourcekeep.ledger.histories import memory, pages
from sourcekeep.ledger.histories.memory import MemoryHeader, RowId
from sourcekeep.ledger.histories.segment_state import Segment

PageHashes = dict[str, str]  # by the page's number, as Generation.manifest has them

_Page = dict[str, Any]  # by segment id, the fields of a Listing
WAITING = "waiting"  # the owner of a finished generation that its user has yet to activate
_NO_GENERATION = 0


class Listing(NamedTuple):
    """What a manifest says of the row for one segment."""

    generation: int  # the id of the one that wrote the row
    revision: int  # of the segment's keys
    items: int
    pool: int | None  # the revision of its pool key, if the row is pooled

    @classmethod
    def of(cls, row: MemoryHeader) -> "Listing":
        """Return the listing for a row."""
        return cls(row.generation, row.revision, row.items, row.pool)


class Manifest:
    """Reads one generation's list of rows. It keeps the pages that it has read, so transactions may share it."""

    def __init__(self, generation: Generation):
        self.generation = generation
        self._pages: dict[str, _Page] = {}  # by hash

    def rows(self, tx: Transaction, segments: Collection[Segment]) -> list[MemoryHeader]:
        """Return the headers of the generation's rows for these segments, as far as they exist."""
        generation = self.generation
        if generation.number is None and generation.owner != WAITING:
            segment_ids = [segment.id for segment in segments]
            return memory.headers_for_segments(tx, segment_ids, Memory.generation == generation.id)

        listed = self.listings(tx, segments)
        of_any_generation = memory.headers_for_segments(tx, listed, Memory.store == generation.store)
        return [row for row in of_any_generation if row.generation == listed[row.segment].generation]

    def listings(self, tx: Transaction, segments: Collection[Segment]) -> dict[int, Listing]:
        """Return, by id, what is listed for each of these segments that is listed at all.

        A page that is lost is taken to list one item for every segment, in a row that is missing. So it hides no
        orphan, and a repair builds its subjects again.
        """
        self._read(tx, {_page_number(segment) for segment in segments})
        listed = {}
        for segment in segments:
            page = self._page(_page_number(segment))
            if page is None:
                listed[segment.id] = Listing(_NO_GENERATION, segment.revision, items=1, pool=None)
            elif fields := page.get(str(segment.id)):
                listed[segment.id] = Listing(*fields)
        return listed

    def all_listings(self, tx: Transaction) -> dict[int, Listing]:
        """Return, by segment id, all that is listed on the pages that are not lost."""
        self._read(tx, self.generation.manifest)
        listed = {}
        for number in self.generation.manifest:
            for segment_id, fields in (self._page(number) or {}).items():
                listed[int(segment_id)] = Listing(*fields)
        return listed

    def has_lost_pages(self, tx: Transaction, subjects: Iterable[bytes] | None = None) -> bool:
        """Return whether any page is missing or was changed, of all or of these subjects'."""
        numbers = set(self.generation.manifest)
        if subjects is not None:
            numbers &= {str(page_of(subject)) for subject in subjects}
        self._read(tx, numbers)
        return any(self._page(number) is None for number in numbers)

    def expected(self, tx: Transaction, homes: dict[int, Segment], now: float) -> dict[int, Listing]:
        """Return the listings of those of the segments for which the generation must still have a row."""
        needs_source = self.generation.recipe.get("kind") == "embeddings"
        expected = {}
        for segment_id, listing in self.listings(tx, homes.values()).items():
            segment = homes[segment_id]
            if listing.revision != segment.revision or not segment.remembers(now):
                continue
            if listing.pool not in (None, segment.pool_revision):
                continue
            has_source = segment.source_kept and now < segment.source_deadline
            if has_source or not needs_source:
                expected[segment_id] = listing
        return expected

    def replace(self, tx: Transaction, homes: dict[int, Segment], listings: dict[int, Listing]) -> None:
        """List just these rows for these segments, and leave the rest alone. The caller saves the generation."""
        by_page = defaultdict(list)
        for segment in homes.values():
            by_page[_page_number(segment)].append(segment.id)
        self._read(tx, by_page)

        new_pages = {}
        for number, segment_ids in by_page.items():
            page = dict(self._page(number) or {})
            for segment_id in segment_ids:
                page.pop(str(segment_id), None)
                if segment_id in listings:
                    page[str(segment_id)] = listings[segment_id]
            if page:
                new_pages[number] = page

        generation = self.generation
        untouched = {number: digest for number, digest in generation.manifest.items() if number not in by_page}
        generation.manifest = untouched | pages.write(tx, generation.store, new_pages)

    def _read(self, tx: Transaction, numbers: Iterable[str]) -> None:
        hashes = self.generation.manifest
        unread = {hashes[number] for number in numbers if number in hashes} - self._pages.keys()
        self._pages |= pages.read(tx, self.generation.store, unread)

    def _page(self, number: str) -> _Page | None:
        """Return a page that has been read, or None if it is lost."""
        digest = self.generation.manifest.get(number)
        if digest is None:
            return {}
        return self._pages.get(digest)


def with_items(tx: Transaction, store_id: str) -> list[Generation]:
    """Return a store's generations that are not pruned, numbered or not."""
    return guarded.rows(tx, Generation, Generation.store == store_id, col(Generation.pruned) == false())


def release(tx: Transaction, store_id: str, given_up: Iterable[PageHashes]) -> None:
    """Delete the pages and rows that only these manifests listed, once no saved generation has them."""
    kept = [generation.manifest for generation in with_items(tx, store_id)]
    for manifest in given_up:
        for number, digest in manifest.items():
            still_used = {other[number] for other in kept if number in other}
            if digest not in still_used:
                unlisted = _rows_on(tx, store_id, [digest]) - _rows_on(tx, store_id, still_used)
                memory.remove(tx, unlisted)
                pages.remove(tx, store_id, [digest])


def remove_unlisted(tx: Transaction, store_id: str) -> None:
    """Delete each of a store's pages and rows that no generation has. Unlike `release`, this looks at them all."""
    kept = with_items(tx, store_id)
    digests = {digest for generation in kept for digest in generation.manifest.values()}
    unnumbered = [generation.id for generation in kept if generation.number is None]

    stored = memory.row_ids(tx, Memory.store == store_id, col(Memory.generation).not_in(unnumbered))
    memory.remove(tx, stored - _rows_on(tx, store_id, digests))
    pages.keep_only(tx, store_id, digests)


def _rows_on(tx: Transaction, store_id: str, digests: Iterable[str]) -> set[RowId]:
    rows: set[RowId] = set()
    for page in pages.read(tx, store_id, digests).values():
        rows.update((generation_id, int(segment_id)) for segment_id, (generation_id, *_) in page.items())
    return rows


def _page_number(segment: Segment) -> str:
    return str(page_of(segment.subject))
