"""Replies as people read them: what happened, why, and what to do."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from sourcekeep.ledger.base.listing import first_few

if TYPE_CHECKING:
    from sourcekeep import results
    from sourcekeep.api.operations.deadlines import Moved
    from sourcekeep.ledger.verify.findings import Verification
    from sourcekeep.repair.operations.drills import DrillReport
    from sourcekeep.repair.operations.repairs import RepairReport
    from sourcekeep.repair.operations.rollbacks import RolledBack
    from sourcekeep.repair.quality.gates import Coverage
    from sourcekeep.repair.recall.search import Hits
    from sourcekeep.repair.recall.views import ItemPage, LeftOut
    from sourcekeep.results import (
        Adopted,
        Appended,
        Erasure,
        Limits,
        Live,
        Reason,
        Skipped,
        Spend,
        Verdict,
        VerdictChange,
    )

_HEADLINES = {"recoverable": "recoverable", "unproven": "recovery unproven", "unavailable": "recovery unavailable"}


def block(headline: str, *lines: object) -> str:
    """Lines that are empty or None are left out."""
    return "\n".join([headline, *(f"  {line}" for line in lines if line)])


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun if number == 1 else noun[:-1] + 'ies' if noun.endswith('ry') else noun + 's'}"


def table(header: Sequence[str], rows: Iterable[Sequence[object]], empty: str) -> str:
    from rich.cells import cell_len

    cells = [["-" if cell in (None, "") else " ".join(str(cell).split()) for cell in row] for row in [header, *rows]]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = (
        "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        for row in cells
    )
    return "\n".join(line.rstrip() for line in lines) if len(cells) > 1 else empty


def ingest(report: "Appended") -> str:
    others = {
        "already recorded": report.duplicates,
        "not kept, by policy": report.not_kept,
        "unreadable": report.unreadable,
    }
    rest = "".join(f"; {number:,} {what}" for what, number in others.items() if number)
    return f"Recorded {count(report.events, 'event')} from {count(report.histories, 'history')}{rest}."


def skips(skipped: "Sequence[Skipped]") -> list[str]:
    """One line for each reason, with the first places."""
    by_reason = defaultdict(list)
    for skip in skipped:
        by_reason[skip.reason, skip.by_policy].append(skip)
    lines = []
    for (reason, by_policy), found in by_reason.items():
        places = first_few([skip.where for skip in found])
        stored = f"WARNING: {count(sum(skip.events for skip in found), 'event')} NOT STORED, from"
        lines.append(f"{stored if by_policy else 'Skipped'} {places}: {reason}.")
    return lines[:20] + (
        [f"There are {len(lines) - 20:,} other reasons; --json lists them."] if len(lines) > 20 else []
    )


def spend(spent: "Spend") -> str:
    usd = (
        "an unknown cost"
        if spent.usd is None
        else f"${spent.usd:.2f}"
        if not 0 < spent.usd < 0.01
        else f"${spent.usd:.2g}"
    )
    time = f"{spent.seconds:.1f} s" if spent.seconds < 120 else f"{spent.seconds / 60:.0f} min"
    return f"{count(spent.tokens, 'token')}, {usd} and {time}"


def limits(declared: "Limits") -> str:
    usd = "no cost limit" if declared.max_usd is None else f"${declared.max_usd:g}"
    return f"{declared.max_tokens:,} tokens, {usd}, {declared.max_seconds:g} s"


def verdict(found: "Verdict") -> str:
    evidence, whole = found.evidence, found.evidence.retained == found.evidence.required
    which = f"All {count(evidence.retained, 'source event')}" if whole else f"The other {evidence.retained:,}"
    accepted = ", ".join(f"{loss.events:,} {loss.reason}" for loss in found.accepted_losses)
    rebuild = f"can be rebuilt for about {spend(found.estimate)}" if found.estimate else "are retained"
    blocked = any(reason.code in ("drill_failed", "over_limit") for reason in found.reasons)
    return block(
        f"{found.store}: {_HEADLINES[found.status]}",
        *(reason.message for reason in found.reasons),
        evidence.retained and f"{which} {'are retained' if blocked else rebuild}.",
        accepted and f"Accepted losses: {accepted}.",
        _live(found.live),
        *_adopted(found.adopted),
        found.valid_until and found.status != "unavailable" and f"Retention ends this on {found.valid_until}.",
        found.next_step and f"Next: {found.next_step}",
    )


def repair(report: "RepairReport") -> str:
    if report.dry_run and report.estimate:
        over = report.estimate.exceeds(report.limits)
        size = count(report.segments_built, "segment")
        work = f"{report.store}: {report.writer} would build {size} for about {spend(report.estimate)}"
        return block(work, over and f"That is {'; '.join(over)}.", *reasons(report.reasons))
    if not report.activated:
        active = (
            f"Generation {report.generation} stays active." if report.generation else "There is no active generation."
        )
        headline = f"{report.store}: repair {'refused' if report.refused else f'with {report.writer} stopped'}"
        return block(
            headline, *reasons(report.reasons, active if report.refused else f"Spent {spend(report.spent)}. {active}")
        )
    accepted = ", ".join(f"{loss.events:,} {loss.reason}" for loss in report.accepted_losses)
    return block(
        f"{report.store}: generation {report.generation} by {report.writer} is active",
        f"Built {count(report.segments_built, 'segment')} for {spend(report.spent)}.",
        report.estimate and report.estimate.tokens and f"The estimate was {spend(report.estimate)}.",
        _coverage(report.coverage),
        _left_out(report.did_not_fit),
        accepted and f"Accepted losses: {accepted}.",
        report.orphans
        and f"{count(report.orphans, 'item')} outlived their source, and were carried forward as orphans.",
    )


def drill(report: "DrillReport") -> str:
    measured = [
        gate for gate in report.gates if gate.value is not None and gate.name not in ("tokens", "usd", "seconds")
    ]
    sample = report.sample and f" on a sample of {report.sample.histories:,} of {report.sample.of:,} histories"
    return block(
        f"{report.store}: drill with {report.writer} {'passed' if report.passed else 'failed'}{sample or ''}",
        f"Spent {spend(report.spent)}, of {limits(report.limits)}.",
        report.estimate and f"The whole store would take at most about {spend(report.estimate)}.",
        measured
        and "Gates: " + ", ".join(f"{g.name} {g.value:g}{'' if g.passed else ' (failed)'}" for g in measured) + ".",
        _live(report.live),
        report.passed
        and report.status != "recoverable"
        and f"The verdict is still {report.status}: sourcekeep recoverable {report.store}",
        *reasons(report.reasons),
    )


def store(view: "results.Store") -> str:
    options = [
        f"{name} {value}" for name, value in view.options.items() if name not in ("writer", "embedder", "schema")
    ]
    return block(
        f"{view.name}: {view.kind} by {view.writer}, for {'one subject' if view.one_subject else 'the whole tenant'}",
        *_adopted(view.adopted),
        f"Limits: {limits(view.limits)}.",
        options and f"Options: {', '.join(options)}.",
        *(
            f"Generation {g.number}{' (active)' if g.active else ''}: {g.created}, by {g.writer}"
            + (f" ({g.answered_by})" if g.answered_by else "")
            + (f", in the space {g.space}" if g.space else "")
            + (", rolled back" if g.rejected else "")
            for g in view.generations
            if g.has_items
        ),
        view.last_drill and f"Last drill: {view.last_drill.at}, {'passed' if view.last_drill.passed else 'failed'}.",
        view.next_drill and f"Next drill: {view.next_drill}, if 'sourcekeep serve' is running.",
        view.generation is None and f"Next: sourcekeep {'drill' if view.adopted else 'repair'} {view.name}",
    )


def item(view: "results.Item") -> str:
    first = view.sources[0]
    more = f" +{len(view.sources) - 1}" if len(view.sources) > 1 else ""
    marks = [
        view.origin,
        *(["orphan"] if view.orphan else []),
        *([view.status] if view.status != "current" and not view.fact else []),
    ]
    return f"{' '.join(view.text.split())}  [{', '.join(marks)}; {first.subject}/{first.history}/{first.id}{more}]"


def items(page: "ItemPage") -> str:
    if page.generation is None:
        return block(f"{page.store} has not been built yet", f"Next: sourcekeep repair {page.store}")
    headline = f"{page.store}, generation {page.generation} by {page.writer}: {count(len(page.items), 'item')}"
    return block(headline, *map(item, page.items), _left_out(page.did_not_fit))


def hits(found: "Hits") -> str:
    return "\n".join(f"{hit.score:6.2f}  {item(hit)}" for hit in found.hits) or "Nothing matches."


def erasure(report: "Erasure") -> str:
    verb = "This would erase" if report.dry_run else "Erased"
    waiting = count(report.deferred, "event") if report.deferred else "Items without a source"
    return block(
        f"{verb} {count(report.events, 'event')} and {count(report.items, 'item')}"
        + (f" (receipt {report.receipt['id']})." if report.receipt else "."),
        report.waiting
        and f"{waiting} {'would be' if report.dry_run else 'are'} restricted, and erased once "
        + (
            f"the hold {', '.join(report.holds)} is released."
            if report.holds
            else "their minimum retention has passed."
        ),
        not (report.events or report.items or report.waiting)
        and "Nothing is held under that name; check its spelling.",
        report.others_histories
        and f"That includes {count(report.others_histories, 'history')} of other people, also about this subject.",
        report.similar_subjects and f"Not erased, under a similar name: {', '.join(report.similar_subjects)}.",
        *_changes(report.stores),
        *incomplete(report.incomplete),
    )


def incomplete(shortfalls: list[str]) -> list[str]:
    return [f"INCOMPLETE: {each}" for each in shortfalls]


def rollback(report: "RolledBack") -> str:
    effect, verb = report.rollback, "would go" if report.dry_run else "went"
    return block(
        f"{report.name} {verb} back to generation {effect.generation} by {effect.writer}",
        *effect.consequences(),
    )


def moved(report: "Moved") -> str:
    would = "would " if report.dry_run else ""
    return block(
        f"This {would}change{'' if would else 'd'} the terms of {count(report.histories, 'history')}.",
        report.policy_changed and f"The Rego in force {'would be' if would else 'was'} replaced.",
        (report.events or report.items)
        and f"DESTROYED at once: {count(report.events, 'event')} and {count(report.items, 'item')}.",
        report.shortened and f"Kept for less time: {count(report.shortened, 'event')}.",
        report.extended and f"Kept for longer: {count(report.extended, 'event')}.",
        report.minimum_cut and f"Minimum retention cut short: {count(report.minimum_cut, 'event')}.",
        *_changes(report.stores),
    )


def verification(report: "Verification") -> str:
    if report.ok:
        checked = ", ".join(
            f"{report.checked[name]:,} {name}"
            for name in ("events", "items", "acts", "receipts")
            if name in report.checked
        )
        return f"Verified{': ' if checked else ''}{checked}."
    lines = (
        f"{each.message}{f' ({each.count:,} times)' if each.count > 1 else ''}\n    Mend: {each.mend}"
        for each in report.findings
    )
    return block("Verification failed", *lines)


def reasons(found: "list[Reason]", *then: str) -> list[str]:
    steps = dict.fromkeys(reason.next_step for reason in found if reason.next_step)
    return [*(reason.message for reason in found), *then, *(f"Next: {step}" for step in steps)]


def _changes(changes: "list[VerdictChange]") -> list[str]:
    return [
        f"{each.store}: {each.before} -> {each.after} ({', '.join(each.reasons) or 'no reason left'})"
        for each in changes
    ]


def _live(live: "Live") -> str | None:
    faults = {"items missing": live.missing, "items corrupt": live.corrupt, "events not yet reflected": live.stale}
    listed = ", ".join(f"{number:,} {what}" for what, number in faults.items() if number)
    shown = listed and (live.generation or live.missing)
    return (
        f"In {f'generation {live.generation}' if live.generation else 'the adopted store'}: {listed}."
        if shown
        else None
    )


def _adopted(found: "Adopted | None") -> list[str | None]:
    if found is None:
        return []
    links = {
        "linked by their recorded ids": found.linked_by_id,
        "linked by scope, which only assumes that they came from its events": found.linked_by_scope,
        "whose source was deleted": found.source_deleted,
        "with no source": found.no_source,
    }
    listed = "".join(f"; {number:,} {how}" for how, number in links.items() if number)
    return [f"Adopted from {found.format}, read at {found.read_at}: {count(found.items, 'item')}{listed}.", found.fault]


def _coverage(found: "Coverage | None") -> str | None:
    if found is None or found.kept is None:
        return None
    rejected = f" Rejected as not in the source: {found.rejected:,}." if found.rejected else ""
    shares = f"{found.by_model:.0%} by a model, {found.by_quotes:.0%} by quoting"
    return f"Kept {found.kept:.0%} of {found.facts:,} checkable values: {shares}.{rejected}"


def _left_out(left: "LeftOut") -> str | None:
    return (
        f"{count(left.items, 'note')} did not fit under --max-bytes, {left.with_facts:,} of them with facts."
        if left.items
        else None
    )
