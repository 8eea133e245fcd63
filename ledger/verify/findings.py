"""What verification reports."""

from collections import Counter
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    count: int
    mend: str  # the command that mends it


@dataclass(frozen=True)
class Verification:
    ok: bool
    findings: list[Finding]
    checked: dict[str, int]


class Findings:
    """Like findings are reported once, with their number."""

    def __init__(self, only_tenant: str | None = None):
        self.only_tenant = only_tenant  # if set, other tenants' stores are not named, and nothing is counted
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self.checked: Counter[str] = Counter()

    def add(self, code: str, message: str, mend: str, count: int = 1) -> None:
        if count:
            self._counts[code, message, mend] += count

    def has(self, mend: str | None) -> bool:
        """Whether any finding is mended by this command."""
        return any(mend == each for _, _, each in self._counts)

    def report(self) -> Verification:
        found = [Finding(code, message, count, mend) for (code, message, mend), count in self._counts.items()]
        return Verification(not found, found, {} if self.only_tenant else dict(self.checked))
