"""Decide what time it is, when the system clock may be wrong.

The ledger reckons the time for itself: from the last time that it trusted, and from the machine's uptime since, which
setting the clock cannot move. While the system clock disagrees with that, the ledger doubts it, and then:

- it writes its own time, and never the system's;
- it shows nothing that has expired by the later of the two;
- it destroys nothing that has not expired by the earlier.

So a wrong clock does no lasting harm. The doubt ends when the clock is corrected, or when the owner confirms it.
"""

from dataclasses import dataclass
from typing import NamedTuple

from sourcekeep.errors import Denied
from sourcekeep.ledger.base.times import Clock
from sourcekeep.ledger.db.tables import State

STEP = 60  # seconds by which a clock may be set without being doubted
_IDLE = 3 * 86400  # and seconds that may have passed unseen, as between two boots
_UNNOTED = 3600  # seconds after which a sweep notes the time, even if it has nothing else to write
_BOOTS_KEPT = 16  # each replica's machine has its own


class ClockDoubted(Denied):
    code = "clock_jump"
    http_status = 409

    def __init__(self, jump: float):
        direction = "ahead of" if jump > 0 else "behind"
        super().__init__(
            f"The system clock is {_roughly(abs(jump))} {direction} the time that the ledger can account for, "
            "so the ledger keeps its own time, and deadlines between the two are not acted on.",
            "correct the clock or, if it is right: sourcekeep sweep --trust-clock",
        )


class Boot(NamedTuple):
    began: float  # by the ledger's time
    sure: bool  # whether a trusted clock gave that; otherwise it may have begun later


@dataclass(frozen=True)
class Reading:
    """One look at the clock."""

    system: float
    own: float  # the ledger's time, which is the system's unless that is doubted
    earliest: float  # it is certainly no earlier than this
    doubted: bool
    boot: str
    uptime: float

    @property
    def latest(self) -> float:
        return max(self.system, self.own)

    @property
    def jump(self) -> float:
        """How far a doubted clock is ahead of the ledger's time. It is negative for one that is behind."""
        return self.system - self.own if self.doubted else 0.0

    def confirmed(self) -> "Reading":
        return Reading(self.system, self.system, self.system, False, self.boot, self.uptime)


def read(state: State, clock: Clock, tolerance: int | None) -> Reading:
    """`tolerance` is how far ahead the clock may be, if the settings say."""
    system = clock.now()
    boot_id, uptime = clock.uptime()
    reckoned, allowed = state.clock, _IDLE
    if boot_id in state.boots:
        boot = Boot(*state.boots[boot_id])
        reckoned = max(state.clock, boot.began + uptime)
        # A container can have an uptime of its own, which starts again under the same boot's id.
        if boot.sure and boot.began + uptime > state.clock - STEP:
            allowed = STEP

    if -STEP <= system - reckoned <= (allowed if tolerance is None else tolerance):
        own = max(system, reckoned)
        return Reading(system, own, own, False, boot_id, uptime)
    earliest = max(state.clock, min(system, reckoned))
    return Reading(system, reckoned, earliest, True, boot_id, uptime)


def worth_keeping(state: State, reading: Reading) -> bool:
    return not reading.doubted and reading.own - state.clock > _UNNOTED


def keep(state: State, reading: Reading) -> None:
    """Note in the state what a transaction has learnt of the time."""
    boots = dict(state.boots)
    if reading.doubted:
        boots.setdefault(reading.boot, Boot(reading.own - reading.uptime, sure=False))
    else:
        state.clock, state.clock_version = reading.own, state.version
        boots.pop(reading.boot, None)  # so that it becomes the newest
        boots[reading.boot] = Boot(reading.system - reading.uptime, sure=True)
    boots.pop("", None)  # a system that does not tell its uptime
    state.boots = {boot_id: list(boots[boot_id]) for boot_id in list(boots)[-_BOOTS_KEPT:]}


def _roughly(seconds: float) -> str:
    if seconds >= 86400:
        return f"{seconds / 86400:,.1f} days"
    if seconds >= 3600:
        return f"{seconds / 3600:.1f} hours"
    return f"{seconds / 60:.1f} minutes"
