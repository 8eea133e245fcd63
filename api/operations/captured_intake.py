"""Keep account of one batch of captured entries. The client logs the reasons given here, so they quote nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sourcekeep.api.operations.calls import Call
from sourcekeep.api.operations.captured_entries import Content, Entry
from sourcekeep.errors import Denied, PolicyUnavailable


@dataclass(frozen=True)
class NotTaken:
    """An entry, by its number in the batch, and why it was not taken."""

    entry: int
    reason: str


@dataclass
class BatchReport:
    """What became of the entries of a batch."""

    entries: int
    events: int = 0
    duplicates: int = 0
    skipped: int = 0  # by policy, or because of an erasure
    erasure_requests: int = 0
    waiting: list[NotTaken] = field(default_factory=list)  # worth sending again later
    refused: list[NotTaken] = field(default_factory=list)
    masked: int = 0  # credentials, in the new events of classes that mask them


@dataclass(frozen=True)
class Opened:
    """An entry that has been unsealed and understood."""

    number: int
    entry: Entry
    content: Content
    captured: float  # by the ledger's clock


class Intake:
    """A batch that is being taken in. `sent` is when the client sent it, by the client's clock."""

    def __init__(self, call: Call, *, entries: int, sent: float | None):
        self.call = call
        self.report = BatchReport(entries=entries)
        self.denial: Denied | None = None  # the last, if policy has denied any entry
        self.entries: dict[int, Entry] = {}  # by number, those that could be unsealed and parsed
        with call.ledger.unchecked() as tx:
            self.now = tx.clock.own
        self._seconds_ahead = max(0.0, (sent or 0) - self.now)

    def by_own_clock(self, client_time: float) -> float:
        """Correct a time for a client's clock that runs fast, which must not carry an event past an erasure."""
        return client_time - self._seconds_ahead

    def refuse(self, number: int, reason: str) -> None:
        """Tell the client that an entry will never be taken."""
        self.report.refused.append(NotTaken(number, reason))

    def defer(self, numbers: list[int], reason: str) -> None:
        """Tell the client to send these entries again later."""
        self.report.waiting += [NotTaken(number, reason) for number in numbers]

    @contextmanager
    def deferring_if_denied(self, numbers: list[int]) -> Iterator[None]:
        """Let a denial defer just these entries. A policy that cannot be reached still stops the whole batch."""
        try:
            yield
        except PolicyUnavailable:
            raise
        except Denied as denial:
            self.denial = denial
            self.defer(numbers, denial.message)
