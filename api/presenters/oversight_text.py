"""What auditors and administrators read: verification, the audit trail, tokens and the doctor's checks."""

from typing import TYPE_CHECKING

from sourcekeep.api.presenters.layout import block, count, one_per_line, table

if TYPE_CHECKING:
    from sourcekeep.api.health.doctor import Diagnosis
    from sourcekeep.ledger.access.audit import AuditEntry, AuditPage
    from sourcekeep.ledger.verify.findings import Verification
    from sourcekeep.results import TokenView

_COUNTED_WHEN_VERIFIED = ("events", "items", "acts", "receipts")
_MAX_DETAILS_LENGTH = 100


def verification(report: "Verification") -> str:
    """Say how much was verified, or list each finding with what mends it."""
    if report.ok:
        counts = [
            count(report.checked[name], name.removesuffix("s"))
            for name in _COUNTED_WHEN_VERIFIED
            if name in report.checked
        ]
        if not counts:
            return "Verified."
        summary = f"Verified: {', '.join(counts)}."
        if keyless := report.checked.get("acts_without_keys"):
            summary += f" Of the acts, {keyless:,} could not be opened, since their key was lost and given up."
        return summary

    lines = []
    for finding in report.findings:
        message = finding.message
        if finding.count > 1:
            message += f" ({finding.count:,} times)"
        lines.append(message)
        lines.append(f"  Mend: {finding.mend}")
    return block("Verification failed", *lines)


def audit_table(page: "AuditPage") -> str:
    """Tabulate the entries of the audit trail."""
    header = ["INDEX", "TIME", "PRINCIPAL", "PURPOSE", "ACTION", "DETAILS"]
    return table(header, map(_audit_row, page.entries), "No entry matches.")


def token_table(tokens: "list[TokenView]") -> str:
    """Tabulate the tokens, without their secrets."""
    header = ["TOKEN", "STATE", "ROLES", "SUBJECT", "EXPIRES", "REVOKED", "LABEL"]
    empty = "There are no tokens. Make one with: sourcekeep token create --role agent"
    return table(header, map(_token_row, tokens), empty)


def diagnosis(report: "Diagnosis") -> str:
    """List the doctor's checks, each after its status and above its fix."""
    lines = []
    for check in report.checks:
        line = f"{check.status:8}{check.name}"
        if check.message:
            line += f": {check.message}"
        lines.append(line)
        if check.fix:
            lines.append(f"        Fix: {check.fix}")
    return one_per_line(lines)


def _audit_row(entry: "AuditEntry") -> list[object]:
    details = []
    for name, value in entry.details.items():
        if value and isinstance(value, str | int) and name != "store_id":
            details.append(f"{name}={value}")
    summary = " ".join(details)[:_MAX_DETAILS_LENGTH]
    principal = entry.principal
    if entry.label:
        principal += f" ({entry.label})"
    return [entry.index, entry.time, principal, entry.purpose, entry.action, summary]


def _token_row(token: "TokenView") -> list[object]:
    subjects = "one" if token.tied_to_subject else "any"
    expires = "by provider" if token.person else token.expires or "never"
    return [token.id, token.state, ",".join(token.roles), subjects, expires, token.revoked, token.label]
