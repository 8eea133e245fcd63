"""What verification reports."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.db.failures import RESTORE_LEDGER


@dataclass(frozen=True)
class Finding:
    """One kind of fault, and how often it was found."""

    code: str
    message: str
    count: int
    mend: str  # the command that mends it


@dataclass(frozen=True)
class Verification:
    """The faults that were found, and how many things of each kind were checked."""

    ok: bool
    findings: list[Finding]
    checked: dict[str, int]


class _Fault(NamedTuple):
    code: str
    message: str
    mend: str


class Findings:
    """Collects what the checks find. Like findings are reported once, with their number."""

    def __init__(self, only_tenant: str | None = None):
        self.only_tenant = only_tenant  # If it is set, other tenants' stores are not named, and nothing is counted.
        self.checked: Counter[str] = Counter()
        self._counts: Counter[_Fault] = Counter()

    def add(self, code: str, message: str, mend: str, count: int = 1) -> None:
        """Note a fault, unless its count is zero."""
        if count:
            self._counts[_Fault(code, message, mend)] += count

    def add_error(self, error: SourcekeepError) -> None:
        """Note an error that stopped a check. Its advice is kept, unless that is to verify."""
        mend = error.next_step
        if not mend or mend == "sourcekeep verify":
            mend = RESTORE_LEDGER
        self.add(error.code, error.message, mend)

    def any_mended_by(self, command: str | None) -> bool:
        """Return whether this command is the advice for any fault so far."""
        return any(fault.mend == command for fault in self._counts)

    def report(self) -> Verification:
        """Return all that has been noted."""
        findings = [
            Finding(code=fault.code, message=fault.message, count=count, mend=fault.mend)
            for fault, count in self._counts.items()
        ]
        checked = {} if self.only_tenant else dict(self.checked)
        return Verification(ok=not findings, findings=findings, checked=checked)
