"""What `apply` did or would do."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sourcekeep.api.presenters import deletion_text, verdict_text
from sourcekeep.api.presenters.layout import block, count
from sourcekeep.ledger.base.suggestions import name_tenant

if TYPE_CHECKING:
    from sourcekeep.api.operations.applying import Applied, Change
    from sourcekeep.repair.operations.declarations import OptionChange

_MOST_NAMED = 10
_NOT_SPELLED_OUT = ("subject", "schema")  # One is a keyed hash, and the other is too long.


def plan(report: "Applied") -> str:
    """List the changes, with what they destroy and the verdicts that they change, and then what is left alone."""
    parts = [_changes(report)]
    if report.policy:
        parts.append(deletion_text.moved_deadlines(report.policy))

    if report.verdicts:
        named = [replace(change, store=f"{change.tenant}/{change.store}") for change in report.verdicts]
        parts.append(block("Verdicts that change:", *verdict_text.changes(named)))

    parts += _notes(report)
    if not report.dry_run:
        parts += _next_step(report)
    return "\n".join(parts)


def _changes(report: "Applied") -> str:
    if not report.changes:
        return "Nothing to change: the policy and the declared stores are as the settings say."

    verb = "This would make" if report.dry_run else "Made"
    lines = [line for change in report.changes for line in _change(change)]
    return block(f"{verb} {count(len(report.changes), 'change')}:", *lines)


def _change(change: "Change") -> list[str]:
    if change.action == "policy":
        return ["change the policy, in every tenant"]

    details: list[str] = []
    if change.action == "change":
        details += map(_changed_option, change.options)
    elif change.options:
        shown = [option for option in change.options if option.name != "default_gates"]
        details.append(", ".join(f"{option.name} {_value(option.name, option.after)}" for option in shown))

    if change.probes_added or change.probes_removed:
        details.append(f"probes: {change.probes_added:,} added, {change.probes_removed:,} removed")
    if change.action == "remove":
        details.append(f"DESTROYS the store, its record of drills and {count(change.items_destroyed, 'item')}")
    elif change.items_destroyed:
        details.append(f"DESTROYS its copy of {count(change.items_destroyed, 'item')}")

    return [f"{change.action} {change.tenant}/{change.store}", *(f"  {detail}" for detail in details if detail)]


def _changed_option(option: "OptionChange") -> str:
    if option.name in _NOT_SPELLED_OUT and option.before and option.after:
        return f"{option.name}: replaced"
    return f"{option.name}: {_value(option.name, option.before)} -> {_value(option.name, option.after)}"


def _value(name: str, value: Any) -> str:
    if value is None:
        return "(not set)"
    if name in _NOT_SPELLED_OUT:
        return "(set)"
    if isinstance(value, list):
        return ",".join(value)
    if value is True:
        return "true"
    return str(value)


def _notes(report: "Applied") -> list[str]:
    notes = []
    if report.new_tenants:
        notes.append(f"New tenants: {', '.join(report.new_tenants)}.")
    for tenant in report.closed_tenants:
        notes.append(f"The tenant {tenant} was closed, so its tables are passed over. Take it out of the settings.")

    for skipped in report.skipped_probes:
        headline = f"{skipped.tenant}/{skipped.store} cannot keep {count(len(skipped.probes), 'probe')} for now:"
        notes.append(block(headline, *(f"{skip.where}: {skip.reason}" for skip in skipped.probes[:_MOST_NAMED])))

    if report.undeclared:
        names = [f"{each.tenant}/{each.store}" for each in report.undeclared[:_MOST_NAMED]]
        if len(report.undeclared) > _MOST_NAMED:
            names.append(f"and {len(report.undeclared) - _MOST_NAMED:,} more")
        notes.append(f"Not declared, and left alone: {', '.join(names)}. A table with `remove = true` removes a store.")
    return notes


def _next_step(report: "Applied") -> list[str]:
    for change in report.changes:
        if change.action == "add" and change.tenant:
            repair = name_tenant(f"sourcekeep repair {change.store}", change.tenant)
            return [f"A new store is empty until it is repaired. Next: {repair}"]
    return []
