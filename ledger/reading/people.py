"""Describe one person: their linked subjects, their histories, and how long all that is kept."""

from dataclasses import dataclass

from sourcekeep import results
from sourcekeep.ledger.base.times import iso, iso_deadline
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.deletion import other_people
from sourcekeep.ledger.deletion.holds_in_force import Holds
from sourcekeep.ledger.histories import links, segments, selection
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.reading import history_listing, opening, subject_reads
from sourcekeep.ledger.reading.history_listing import HistoryPage


@dataclass(frozen=True)
class PersonDetails:
    """All that a person's erasure would take: their histories, and others' that are also about them."""

    person: results.Person
    listing: HistoryPage
    others: list[results.OtherHistory]
    links_left: int  # linked subjects that the caller may not be shown


def describe(ledger: Ledger, permit: Permit, subject: str, *, limit: int | None = None) -> PersonDetails:
    """Describe the person whom a subject belongs to. `limit` bounds the histories that are listed, and no total."""
    selector = selection.whole_person(ledger, permit, subject)

    def read(tx: Transaction) -> PersonDetails:
        names = selector.person(tx, permit.tenant)
        about = segments.about_person(tx, permit.tenant, names)
        holds = Holds(tx).read_for(about)
        kept = [segment for segment in about if history_listing.is_kept(segment, tx.now, holds)]
        return PersonDetails(
            person=summarize(tx, subject, names, kept, holds),
            listing=history_listing.history_page(tx, about, limit=limit),
            others=other_people.describe(tx, [segment for segment in kept if segment.subject not in names]),
            links_left=selector.links_left_out(tx, permit.tenant),
        )

    return subject_reads.read_about(ledger, permit, selector, read)


def summarize(tx: Transaction, subject: str, names: links.Names, kept: list[Segment], holds: Holds) -> results.Person:
    """Add up the kept segments that are about a person. `names` are all their subjects, and `subject` leads them."""
    recorded = [segment for segment in kept if segment.events]
    histories = {segment.history for segment in recorded}
    own_histories = {segment.history for segment in recorded if segment.subject in names}
    last_event = None
    if recorded:
        last_event = iso(max(segment.last_time for segment in recorded))

    deadlines = [segment.memory_deadline for segment in kept]
    deadlines += [segment.source_deadline for segment in kept if segment.retained(tx.now)]

    hold_ids = {hold_id for segment in kept for hold_id in holds.on(segment)}
    hold_ids.update(hold_id for subject_hash in names for hold_id in holds.on_all_of(subject_hash))
    return results.Person(
        subject=subject,
        linked=links.listed({subject_hash: name for subject_hash, name in names.items() if name != subject}),
        kept=bool(kept),
        histories=len(own_histories),
        others_histories=len(histories - own_histories),
        events=sum(segment.retained(tx.now).bit_count() for segment in kept),
        held_events=opening.count_held(tx, kept),
        last_event=last_event,
        first_deadline=iso_deadline(min(deadlines, default=0)),
        last_deadline=iso_deadline(max(deadlines, default=0)),
        holds=sorted(hold_ids),
    )
