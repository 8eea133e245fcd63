"""Read the audit trail: the acts that the log commits to."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import orjson
from sqlalchemy import select
from sqlmodel import col

from sourcekeep.ledger.base.times import iso_second, parse_time
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import SALT_BYTES, Ledger
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Act, table
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.keys.sealing import context, unseal

EVERYONE = "*"  # among an act's `subjects`, it stands for the whole tenant


@dataclass(frozen=True)
class AuditFilter:
    action: str | None = None
    principal: str | None = None
    subject: str | None = None
    since: float | None = None
    until: float | None = None


@dataclass(frozen=True)
class AuditEntry:
    index: int  # of its leaf in the log
    time: str
    action: str
    principal: str
    purpose: str
    details: dict[str, Any]  # a subject appears as a keyed hash


@dataclass(frozen=True)
class AuditPage:
    entries: list[AuditEntry]
    next_cursor: str | None


@dataclass(frozen=True)
class LastVerification:
    entry: AuditEntry | None
    # A later one whose result is not in this trail: it was run in another tenant, or found the log itself damaged.
    later: str | None


def subjects_of(found: Iterable[Segment]) -> list[str]:
    """For an act's `subjects`: everyone whom these segments are about."""
    return sorted({subject.hex() for segment in found for subject in segment.subjects()})


def open_act(ledger: Ledger, seq: int, tenant: str, action: str, sealed: bytes) -> bytes:
    """The salt, then the body: what the act's leaf commits to."""
    return unseal(ledger.keys.records, sealed, context("act", seq, tenant, action))


def trail(
    ledger: Ledger,
    permit: Permit,
    wanted: AuditFilter,
    *,
    after: int = -1,
    limit: int | None = None,
    newest_first: bool = False,
) -> AuditPage:
    subject = ledger.hashed(permit, wanted.subject)
    order, rest = queries.paged(Act.seq, after, newest_first)
    query = select(table(Act)).where(col(Act.tenant) == permit.tenant, rest).order_by(order)
    if wanted.action:
        query = query.where(col(Act.action) == wanted.action)
    entries: list[AuditEntry] = []
    with ledger.read() as tx, queries.stream(tx.db, query) as rows:
        for row in rows:
            body = orjson.loads(open_act(ledger, *row)[SALT_BYTES:])
            del body["tenant"]
            entry = AuditEntry(
                row.seq, body.pop("time"), body.pop("action"), body.pop("principal"), body.pop("purpose"), body
            )
            if _matches(entry, wanted, subject):
                if len(entries) == limit:
                    return AuditPage(entries, str(entries[-1].index))
                entries.append(entry)
    return AuditPage(entries, None)


def last_verification(ledger: Ledger, permit: Permit) -> LastVerification:
    entry = next(iter(trail(ledger, permit, AuditFilter("verify"), limit=1, newest_first=True).entries), None)
    with ledger.read() as tx:
        later = int(tx.state.verified) > (parse_time(entry.time) if entry else 0)
        return LastVerification(entry, iso_second(tx.state.verified) if later else None)


def _matches(entry: AuditEntry, wanted: AuditFilter, subject: str | None) -> bool:
    return (
        wanted.principal in (None, entry.principal)
        and (subject is None or _concerns(entry, subject))
        and (wanted.since is None or parse_time(entry.time) >= int(wanted.since))
        and (wanted.until is None or parse_time(entry.time) <= wanted.until)
    )


def _concerns(entry: AuditEntry, subject: str) -> bool:
    """`subject` is whom the caller named, and `subjects` are all whom the act reached."""
    reached = entry.details.get("subjects", ())
    return subject == entry.details.get("subject") or subject in reached or EVERYONE in reached
