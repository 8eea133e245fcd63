"""The policy: whether it works, what it decides, and its Rego."""

from typing import TYPE_CHECKING

from sourcekeep.api.presenters.layout import block, table

if TYPE_CHECKING:
    from sourcekeep.api.operations.policies import Decision, Explanation, PolicyCheck


def check(report: "PolicyCheck") -> str:
    """Say whether the user's policy works, and whether it is the one in force."""
    headline = "The policy is broken, and cannot be applied"
    if report.ok:
        headline = f"The policy works, on the {report.engine} engine"

    lines = [line for problem in report.problems for line in problem.splitlines()]
    lines.append(f"In force: {report.in_force}")
    if report.ok and report.pending:
        lines.append("It is not yet in force. Next: sourcekeep policy apply")
    return block(headline, *lines)


def decisions(explanation: "Explanation") -> str:
    """Tabulate every decision, whether it allows or denies."""
    return _decision_table(explanation.decisions)


def overview(explanation: "Explanation") -> str:
    """Tabulate what is allowed, and then the retention classes."""
    allowed = [decision for decision in explanation.decisions if decision.allow]
    class_rows = [(name, *terms.values()) for name, terms in explanation.classes.items()]
    classes = table(["CLASS", "SOURCE", "MEMORY", "MINIMUM", "CLOCK"], class_rows, empty="")
    return f"{_decision_table(allowed)}\n\n{classes}"


def rego_files(files: dict[str, str]) -> str:
    """Return the text of each file, under a comment that names it."""
    return "\n".join(f"# ---- {name}\n{text}" for name, text in files.items())


def _decision_table(shown: "list[Decision]") -> str:
    rows = []
    for decision in shown:
        answer = "allow" if decision.allow else "deny"
        rows.append((decision.action, "+".join(decision.roles), answer, "; ".join(decision.reasons)))
    return table(["ACTION", "ROLE", "DECISION", "WHY"], rows, "Nothing is allowed.")
