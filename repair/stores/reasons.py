"""Why a run stopped or a verdict is not `recoverable`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reason:
    code: str
    message: str
    next_step: str | None = None
