"""A verdict, and those of its parts that other replies repeat."""

from sourcekeep.api.presenters import cost_text
from sourcekeep.api.presenters.layout import block, count, nonzero_counts, table
from sourcekeep.results import Adopted, Copy, Live, Loss, Reason, StoreVerdicts, SubjectVerdicts, Verdict, VerdictChange

_HEADLINES = {
    "recoverable": "recoverable",
    "unproven": "recovery unproven",
    "unavailable": "recovery unavailable",
}
_REBUILD_CANNOT_RUN = ("drill_failed", "over_limit")  # reason codes


def verdict(answer: Verdict) -> str:
    """Say whether a store can be recovered, why, what a rebuild would take, and what to do next."""
    lines = [f"{reason.message} ({reason.cause})" for reason in answer.reasons]
    if answer.evidence.retained:
        lines.append(_retained_evidence(answer))
    lines += accepted_losses(answer.accepted_losses)
    lines += live_faults(answer.live)
    lines += adoption(answer.adopted)
    lines += copy(answer.copy)
    if answer.rolling:
        lines.append("It is a rolling store, which forgets what policy deletes.")
    elif answer.valid_until and answer.status != "unavailable":
        lines.append(f"Retention ends this on {answer.valid_until}.")
    if answer.next_step:
        lines.append(f"Next: {answer.next_step}")
    return block(f"{answer.store}: {_HEADLINES[answer.status]}", *lines)


def by_subject(answer: SubjectVerdicts) -> str:
    """Give a store's verdict, and then a table of its subjects'."""
    rows = []
    for listed in answer.subjects:
        rows.append((listed.subject or "(no name)", listed.status, _codes_and_causes(listed.reasons)))

    parts = [verdict(answer), table(["subject", "verdict", "reasons"], rows, empty="No subject is listed.")]
    if answer.next_cursor:
        parts.append(f"There are more. Go on with: --cursor {answer.next_cursor}")
    return "\n\n".join(parts)


def all_stores(answer: StoreVerdicts) -> str:
    """Tabulate the verdicts on several stores."""
    rows = [(line.tenant, line.store, line.status, _codes_and_causes(line.reasons)) for line in answer.stores]
    listing = table(["TENANT", "STORE", "VERDICT", "REASONS"], rows, empty="There are no stores.")
    if not answer.hides_stores:
        return listing
    hidden = "Policy hides at least one store from you, so recovery of them all is unproven."
    return f"{listing}\n\n{hidden}" if rows else hidden


def _codes_and_causes(reasons: list[Reason]) -> str:
    return ", ".join(f"{reason.code} ({reason.cause})" for reason in reasons)


def accepted_losses(losses: list[Loss]) -> list[str]:
    """Return a line that lists the losses, or no line if there are none."""
    if not losses:
        return []
    listed = ", ".join(f"{loss.events:,} {loss.reason}" for loss in losses)
    return [f"Accepted losses: {listed}."]


def live_faults(live: Live) -> list[str]:
    """Return a line on what is wrong with a store's items, or no line if nothing is."""
    faults = nonzero_counts(
        {
            "items missing": live.missing,
            "items corrupt": live.corrupt,
            "events not yet reflected": live.stale,
        }
    )
    if faults and live.generation:
        return [f"In generation {live.generation}: {', '.join(faults)}."]
    if live.missing:
        return [f"In the adopted store: {', '.join(faults)}."]
    return []


def adoption(adopted: Adopted | None) -> list[str]:
    """Return the lines on an adopted store's own items, or none for a store that was built here."""
    if adopted is None:
        return []
    links = nonzero_counts(
        {
            "linked by their recorded ids": adopted.linked_by_id,
            "linked by scope, which only assumes that they came from its events": adopted.linked_by_scope,
            "whose source was deleted": adopted.source_deleted,
            "with no source": adopted.no_source,
        }
    )
    counts = "; ".join([count(adopted.items, "item"), *links])
    lines = [f"Adopted from {adopted.format}, read at {adopted.read_at}: {counts}."]
    if adopted.fault:
        lines.append(adopted.fault)
    return lines


def copy(kept: Copy | None) -> list[str]:
    """Return the lines on an adopted store's copy, or none if it keeps no copy."""
    if kept is None:
        return []
    if kept.taken_at is None:
        return ["No copy has been taken yet."]

    lines = [f"A copy of {count(kept.items, 'item')}, taken at {kept.taken_at}, can be restored. It is not evidence."]
    if not kept.items:
        lines = ["Its copy holds no items, so there is nothing to restore."]
    if kept.fault:
        lines.append(kept.fault)
    return lines


def changes(changed: list[VerdictChange]) -> list[str]:
    """Return a line for each store whose verdict a deletion changes."""
    lines = []
    for change in changed:
        reasons = ", ".join(change.reasons) or "no reason left"
        lines.append(f"{change.store}: {change.before} -> {change.after} ({reasons})")
    return lines


def _retained_evidence(answer: Verdict) -> str:
    evidence = answer.evidence
    if evidence.retained == evidence.required:
        events = f"All {count(evidence.retained, 'source event')}"
    else:
        events = f"The other {evidence.retained:,}"

    cannot_run = any(reason.code in _REBUILD_CANNOT_RUN for reason in answer.reasons)
    if cannot_run or not answer.estimate:
        return f"{events} are retained."
    return f"{events} can be rebuilt for about {cost_text.spend(answer.estimate)}."
