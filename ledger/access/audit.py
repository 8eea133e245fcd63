"""Read the audit trail: the acts that the log commits to."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.ledger.access import labels
from sourcekeep.ledger.access.store_names import StoreNames
from sourcekeep.ledger.base.times import iso_second, parse_time
from sourcekeep.ledger.core import sealed_acts
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Act, table
from sourcekeep.ledger.histories.segment_state import Segment

EVERYONE = "*"  # among an act's `subjects`, it stands for the whole tenant
_COMMON_FIELDS = frozenset({"tenant", "time", "action", "principal", "purpose"})  # Every act has these.


@dataclass(frozen=True)
class AuditFilter:
    """Which acts to list. An act must match every field that is given."""

    action: str | None = None
    principal: str | None = None  # an id or a label
    subject: str | None = None  # a name in plain text
    since: float | None = None
    until: float | None = None


@dataclass(frozen=True)
class AuditEntry:
    """One act: who did what, when and for which purpose."""

    index: int  # of its leaf in the log
    time: str
    action: str
    principal: str
    purpose: str
    details: dict[str, Any]  # They differ from action to action. A subject is a keyed hash, and a store a name.
    label: str | None  # the principal's, as it is now: a person's name, or a token's label


@dataclass(frozen=True)
class AuditPage:
    """One page of the audit trail. The last page has no `next_cursor`."""

    entries: list[AuditEntry]
    next_cursor: str | None


@dataclass(frozen=True)
class LastVerification:
    """What a tenant can learn of the last run of `verify`."""

    entry: AuditEntry | None
    # The time of a later one whose result is not in this trail: it was run in another tenant, or found the log damaged.
    later: str | None


def trail(
    ledger: Ledger,
    permit: Permit,
    wanted: AuditFilter,
    *,
    after: int = -1,
    limit: int | None = None,
    newest_first: bool = False,
) -> AuditPage:
    """Return one page of the tenant's acts that match. `after` is the previous page's cursor."""
    subject_hash = ledger.hash_subject(permit, wanted.subject)
    page = queries.paged(Act.seq, after, newest_first)
    query = select(table(Act)).where(col(Act.tenant) == permit.tenant, page.condition).order_by(page.order)
    if wanted.action:
        query = query.where(col(Act.action) == wanted.action)

    entries: list[AuditEntry] = []
    with ledger.read() as tx, queries.stream(tx.db, query) as acts:
        label_of = cache(partial(labels.find, tx))
        store_names = StoreNames(tx, permit.tenant)
        for act in acts:
            body = sealed_acts.read_act_body(ledger, act)
            entry = _entry(act.seq, body, label_of(body["principal"]))
            if not _matches(entry, wanted, subject_hash):  # The rest of an act is sealed, so no query can filter on it.
                continue
            if len(entries) == limit:
                return AuditPage(entries, next_cursor=str(entries[-1].index))
            entries.append(replace(entry, details=store_names.in_details(entry.details)))
    return AuditPage(entries, next_cursor=None)


def entries_of(tx: Transaction, actions: Collection[str], *, tenant: str | None, start: int = 0) -> list[AuditEntry]:
    """Return the acts of these kinds from the index `start` on, as they were recorded. None is for every tenant."""
    conditions = [col(Act.action).in_(actions), col(Act.seq) >= start]
    if tenant is not None:
        conditions.append(col(Act.tenant) == tenant)
    acts = queries.rows(tx.db, Act, *conditions, order=col(Act.seq))
    return [_entry(act.seq, sealed_acts.read_act_body(tx.ledger, act), label=None) for act in acts]


def last_verification(ledger: Ledger, permit: Permit) -> LastVerification:
    """Return the tenant's last verification, and the time of any later one of which its trail says nothing."""
    page = trail(ledger, permit, AuditFilter(action="verify"), limit=1, newest_first=True)
    entry = None
    time_in_trail = 0.0
    if page.entries:
        entry = page.entries[0]
        time_in_trail = parse_time(entry.time)

    with ledger.read() as tx:
        last_verified = tx.state.verified
    if int(last_verified) > time_in_trail:  # The trail gives whole seconds.
        return LastVerification(entry, later=iso_second(last_verified))
    return LastVerification(entry, later=None)


def subjects_of(segments: Iterable[Segment]) -> list[str]:
    """Return everyone whom these segments are about, in the form that an act's `subjects` takes."""
    subjects: set[bytes] = set()
    for segment in segments:
        subjects.update(segment.subjects())
    return sorted(subject.hex() for subject in subjects)


def _entry(index: int, body: dict[str, Any], label: str | None) -> AuditEntry:
    details = {name: value for name, value in body.items() if name not in _COMMON_FIELDS}
    return AuditEntry(
        index=index,
        time=body["time"],
        action=body["action"],
        principal=body["principal"],
        label=label,
        purpose=body["purpose"],
        details=details,
    )


def _matches(entry: AuditEntry, wanted: AuditFilter, subject_hash: str | None) -> bool:
    return (
        wanted.principal in (None, entry.principal, entry.label)
        and (subject_hash is None or _concerns(entry, subject_hash))
        and (wanted.since is None or parse_time(entry.time) >= int(wanted.since))
        and (wanted.until is None or parse_time(entry.time) <= wanted.until)
    )


def _concerns(entry: AuditEntry, subject_hash: str) -> bool:
    """Return whether the act's caller named this subject, or the act reached their data."""
    named = entry.details.get("subject")
    reached = entry.details.get("subjects", ())
    return subject_hash == named or subject_hash in reached or EVERYONE in reached
