"""List and search a tenant's people in the order of their names. Linked subjects are listed together, once.

Names are sealed, so no index can order or search them. Each call opens one label for each of the tenant's subjects.
"""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import defaultdict
from dataclasses import dataclass
from operator import attrgetter

from sourcekeep import results
from sourcekeep.errors import KeyMissing, UsageError
from sourcekeep.ledger.access import audited_reads
from sourcekeep.ledger.core import guarded, tenants
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import LinkRow
from sourcekeep.ledger.deletion.holds_in_force import Holds
from sourcekeep.ledger.histories import links, segments, spellings
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.keys.keyring import fold
from sourcekeep.ledger.keys.sealing import Damaged, context
from sourcekeep.ledger.reading import history_listing, people


@dataclass(frozen=True)
class SubjectPage:
    """Some of the people who match a search."""

    subjects: list[results.Person]
    total: int  # on all the pages
    skipped: int  # on the earlier pages
    unreadable: int  # subjects whose names did not open, and who are on no page
    next_cursor: str | None


@dataclass(frozen=True)
class _Listed:
    """A person's subjects, and the name under which they are listed."""

    name: str
    subjects: links.Names

    @property
    def place(self) -> tuple[str, str]:
        return _place_of(self.name)

    def matches(self, folded_search: str) -> bool:
        return any(folded_search in fold(name) for name in self.subjects.values() if name)


def list_subjects(
    ledger: Ledger, permit: Permit, search: str = "", *, cursor: str | None = None, limit: int | None = None
) -> SubjectPage:
    """Return a page of the people who have `search` in any of their names, whatever its case and its spaces."""
    tenant = permit.tenant

    def read(tx: Transaction) -> SubjectPage:
        tenants.require(tx, tenant)
        holds = Holds(tx)
        kept_about = _kept_by_subject(tx, tenant, holds)
        names = _read_names(tx, tenant, kept_about)

        folded_search = fold(search)
        everyone = _gather_people(tx, tenant, names)
        matching = sorted((person for person in everyone if person.matches(folded_search)), key=attrgetter("place"))
        remaining = matching
        if cursor:
            last_place = _place_of(_open_cursor(tx, tenant, cursor))
            remaining = [person for person in matching if person.place > last_place]

        page = remaining[:limit]
        next_cursor = None
        if len(page) < len(remaining):
            next_cursor = _seal_cursor(tx, tenant, page[-1].name)

        holds.read(subject for person in page for subject in person.subjects)
        with_own_segments = {segment.subject for about in kept_about.values() for segment in about}
        return SubjectPage(
            subjects=[_summarize(tx, person, kept_about, holds) for person in page],
            total=len(matching),
            skipped=len(matching) - len(remaining),
            unreadable=len(with_own_segments - names.keys()),
            next_cursor=next_cursor,
        )

    return audited_reads.read_content(ledger, permit, None, read)


def _kept_by_subject(tx: Transaction, tenant: str, holds: Holds) -> dict[bytes, list[Segment]]:
    """Return the kept segments that are about each subject, whether they are that subject's own or another's."""
    undeleted = [segment for segment in segments.in_scope(tx, tenant) if segment.kept]
    holds.read_for(segment for segment in undeleted if tx.now >= segment.memory_deadline)

    kept_about = defaultdict(list)
    for segment in undeleted:
        if history_listing.is_kept(segment, tx.now, holds):
            for subject in segment.subjects():
                kept_about[subject].append(segment)
    return dict(kept_about)


def _read_names(tx: Transaction, tenant: str, kept_about: dict[bytes, list[Segment]]) -> dict[bytes, str]:
    """Read each subject's name from one of their own segments or, failing that, from any that is about them."""
    newest_own = {segment.subject: segment for about in kept_about.values() for segment in about}
    names = spellings.names_on_labels(tx, tenant, list(newest_own.values()))

    about_unnamed = {
        segment.id: segment for subject in kept_about.keys() - names.keys() for segment in kept_about[subject]
    }
    return spellings.recover_names(tx, tenant, list(about_unnamed.values()), known=names)


def _gather_people(tx: Transaction, tenant: str, names: dict[bytes, str]) -> list[_Listed]:
    """Group subjects into people. A person is listed under a name that has data, if any of theirs has."""
    by_person: dict[tuple[str, ...], links.Names] = defaultdict(dict)
    unlinked = dict(names)
    rows = guarded.rows(tx, LinkRow, LinkRow.tenant == tenant)
    without_data = links.names_in(tx, [row for row in rows if bytes.fromhex(row.subject) not in names])
    for row in rows:
        subject = bytes.fromhex(row.subject)
        by_person[tuple(row.person)][subject] = unlinked.pop(subject, None) or without_data[subject]

    listed = [_Listed(name, {subject: name}) for subject, name in unlinked.items()]
    for subjects in by_person.values():
        with_data = [names[subject] for subject in subjects if subject in names]
        candidates = with_data or [name for name in subjects.values() if name]
        if candidates:
            listed.append(_Listed(min(candidates, key=_place_of), subjects))
    return listed


def _summarize(
    tx: Transaction, person: _Listed, kept_about: dict[bytes, list[Segment]], holds: Holds
) -> results.Person:
    kept = {segment.id: segment for subject in person.subjects for segment in kept_about.get(subject, [])}
    return people.summarize(tx, person.name, person.subjects, list(kept.values()), holds)


def _place_of(name: str) -> tuple[str, str]:
    return name.casefold(), name


def _seal_cursor(tx: Transaction, tenant: str, last_name: str) -> str:
    """Return a cursor that stays good when people come and go. It is sealed, since proxies log addresses."""
    sealed = tx.key_set.seal("cursor", last_name.encode(), context("subjects", tenant))
    return urlsafe_b64encode(sealed).decode()


def _open_cursor(tx: Transaction, tenant: str, cursor: str) -> str:
    try:
        sealed = urlsafe_b64decode(cursor)
        return tx.ledger.key_sets.unseal("cursor", sealed, context("subjects", tenant)).decode()
    except (ValueError, Damaged, KeyMissing):
        raise UsageError("That cursor is not one that this list gave.", "start again from the first page") from None
