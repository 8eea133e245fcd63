"""What a repair and a drill report. The order of the fields is that of their JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, NotRequired, TypedDict

from sourcekeep.repair.quality.gates import Coverage, Gate
from sourcekeep.repair.recall.views import LeftOut
from sourcekeep.results import AsSigned, Evidence, Limits, Live, LogProof, Loss, Reason, Spend, Status

_EXIT_NO_EVIDENCE = 4
_EXIT_FAILED = 6


@dataclass
class RepairReport:
    """What a repair did or, in a dry run, would do."""

    store: str
    writer: str  # the writer or embedder that was used
    limits: Limits
    generation: int | None  # the active one, afterwards
    activated: bool = False
    refused: bool = False  # for lost evidence
    dry_run: bool = False
    from_scratch: bool = False  # whether it paid for every item, and so proves that a rebuild fits the limits
    reasons: list[Reason] = field(default_factory=list)
    spent: Spend = field(default_factory=Spend)
    estimate: Spend | None = None  # after a repair: what a dry run would have said of the same work
    items: int = 0
    orphans: int = 0
    segments_built: int = 0
    coverage: Coverage | None = None
    did_not_fit: LeftOut = field(default_factory=LeftOut)
    gates: list[Gate] = field(default_factory=list)
    accepted_losses: list[Loss] = field(default_factory=list)
    space: str | None = None  # the fingerprint of its vectors' embedding space
    warnings: list[str] = field(default_factory=list)  # why some notes or facts got no vectors
    masked: int = 0  # credentials in the source of the segments that it looked at
    filtered: int = 0  # chunks of those segments, or requests of a pipeline, that a provider's content filter refused
    waiting: bool = False  # whether it has left a checked generation for `store activate`
    waiting_id: str | None = None  # of that generation

    @property
    def exit_status(self) -> int:
        """The status with which the command exits."""
        if self.refused:
            return _EXIT_NO_EVIDENCE
        if self.reasons:
            return _EXIT_FAILED
        return 0


@dataclass(frozen=True)
class SampleSize:
    """How many histories a drill rebuilt, and of how many."""

    histories: int
    of: int


class SignedDrill(TypedDict):
    """A drill's report as plain JSON, with who ran it, its place in the log, and the signature over all of that."""

    store: str  # its public name, which is never a person's
    store_id: NotRequired[str]  # An earlier release's reports lack it.
    writer: str
    passed: bool
    reasons: list[str]  # their codes alone
    spent: Mapping[str, float | None]
    limits: Mapping[str, float | None]
    gates: list[Mapping[str, str | float | list[Mapping[str, str | float]] | None]]
    live: Mapping[str, int | None]
    coverage: Mapping[str, float | None] | None
    sampled: bool
    sample: Mapping[str, int] | None
    estimate: Mapping[str, float | None] | None
    evidence: Mapping[str, int]
    status: Status
    masked: NotRequired[int]  # An earlier release's reports lack it.
    filtered: NotRequired[int]
    tenant: str
    principal: str
    purpose: str
    time: str
    action: str
    proof: LogProof
    signature: str


@dataclass(frozen=True)
class DrillReport:
    """What a drill found."""

    store: str
    writer: str
    passed: bool
    reasons: list[Reason]
    spent: Spend
    limits: Limits
    gates: list[Gate]
    live: Live
    coverage: Coverage | None
    sampled: bool
    sample: SampleSize | None
    estimate: Spend | None  # for a sample: the upper estimate for the whole store
    evidence: Evidence
    status: Status  # the verdict afterwards: passing accepts no loss
    masked: int = 0  # credentials in the source that it rebuilt
    filtered: int = 0  # chunks, or requests of a pipeline, that a provider's content filter refused
    report: Annotated[SignedDrill, AsSigned()] | None = None  # all of the above, signed
    warnings: list[str] = field(default_factory=list)  # why some notes or facts got no vectors

    @property
    def exit_status(self) -> int:
        """The status with which the command exits."""
        if self.passed:
            return 0
        if self.evidence.retained:
            return _EXIT_FAILED
        return _EXIT_NO_EVIDENCE
