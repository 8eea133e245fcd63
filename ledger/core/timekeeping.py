"""Decide what time it is, when the system clock may be wrong.

The ledger reckons the time for itself: from the last time that it trusted, and from the machine's uptime since, which
setting the clock cannot move. While the system clock disagrees with that, the ledger doubts it, and then:

- it writes its own time, and never the system's;
- it shows nothing that has expired by the later of the two;
- it destroys nothing that has not expired by the earlier.

So a wrong clock does no lasting harm. The doubt ends when the clock is corrected, or when the owner confirms it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from sourcekeep.errors import Denied
from sourcekeep.ledger.base.times import Clock
from sourcekeep.ledger.db.tables import State

ALLOWED_STEP_SECONDS = 60  # how far a clock may be set without being doubted

_MINUTE = 60
_HOUR = 3600
_DAY = 86400
_ALLOWED_UNSEEN_SECONDS = 3 * _DAY  # how much time may have passed unseen, as between two boots
_NOTE_AFTER_SECONDS = _HOUR  # after which a sweep notes the time, even if it has nothing else to write
_BOOTS_KEPT = 16  # Each replica's machine has its own.
_NO_BOOT_ID = ""  # from a system that does not tell its uptime


class ClockDoubted(Denied):
    """The system clock has jumped. `jump` is in seconds, and is negative for a clock that is behind."""

    code = "clock_jump"
    http_status = 409

    def __init__(self, jump: float):
        direction = "ahead of" if jump > 0 else "behind"
        distance = _describe_duration(abs(jump))
        super().__init__(
            f"The system clock is {distance} {direction} the time that the ledger can account for, "
            "so the ledger keeps its own time, and deadlines between the two are not acted on.",
            "correct the clock or, if it is right: sourcekeep sweep --trust-clock",
        )


class Boot(NamedTuple):
    """When a machine was started. Adding its uptime gives the time now."""

    began: float  # by the ledger's time
    sure: bool  # whether a trusted clock gave that; otherwise it may have begun later


@dataclass(frozen=True, kw_only=True)
class ClockReading:
    """One look at the clock, and what the ledger makes of it."""

    system: float
    own: float  # the ledger's time, which follows the system's unless that is doubted
    earliest: float  # It is certainly no earlier than this.
    doubted: bool
    boot: str  # the id of the machine's current boot
    uptime: float

    @property
    def latest(self) -> float:
        """The later of the two times. Nothing that has expired by then may be shown."""
        return max(self.system, self.own)

    @property
    def jump(self) -> float:
        """How far a doubted clock is ahead of the ledger's time. It is negative for one that is behind."""
        if not self.doubted:
            return 0.0
        return self.system - self.own

    def confirmed(self) -> Self:
        """Return the reading as it is once the owner has said that the system clock is right."""
        return replace(self, own=self.system, earliest=self.system, doubted=False)


def read(state: State, clock: Clock, tolerance: int | None) -> ClockReading:
    """Look at the clock, and compare it with the time that the ledger can account for.

    `tolerance` is how many seconds ahead the clock may be, if the settings say.
    """
    system = clock.now()
    boot_id, uptime = clock.uptime()

    reckoned = state.clock
    allowed_ahead = _ALLOWED_UNSEEN_SECONDS
    if boot_id in state.boots:
        boot = Boot(*state.boots[boot_id])
        time_by_uptime = boot.began + uptime
        reckoned = max(state.clock, time_by_uptime)
        # A container can have an uptime of its own, which starts again under the same boot's id.
        uptime_ran_on = time_by_uptime > state.clock - ALLOWED_STEP_SECONDS
        if boot.sure and uptime_ran_on:
            allowed_ahead = ALLOWED_STEP_SECONDS
    if tolerance is not None:
        allowed_ahead = tolerance

    trusted = -ALLOWED_STEP_SECONDS <= system - reckoned <= allowed_ahead
    if trusted:
        own = max(system, reckoned)
        earliest = own
    else:
        own = reckoned
        earliest = max(state.clock, min(system, reckoned))
    return ClockReading(system=system, own=own, earliest=earliest, doubted=not trusted, boot=boot_id, uptime=uptime)


def worth_noting(state: State, reading: ClockReading) -> bool:
    """Return whether the last trusted time is so old that a write should be made only to note a newer one."""
    return not reading.doubted and reading.own - state.clock > _NOTE_AFTER_SECONDS


def note_time(state: State, reading: ClockReading) -> None:
    """Put in the state what a transaction has learnt of the time. The caller saves the state."""
    boots = dict(state.boots)
    if reading.doubted:
        boots.setdefault(reading.boot, Boot(began=reading.own - reading.uptime, sure=False))
    else:
        state.clock = reading.own
        state.clock_version = state.version
        boots.pop(reading.boot, None)  # so that it becomes the newest
        boots[reading.boot] = Boot(began=reading.system - reading.uptime, sure=True)
    boots.pop(_NO_BOOT_ID, None)
    newest_boots = list(boots.items())[-_BOOTS_KEPT:]
    state.boots = {boot_id: list(boot) for boot_id, boot in newest_boots}


def _describe_duration(seconds: float) -> str:
    if seconds >= _DAY:
        return f"{seconds / _DAY:,.1f} days"
    if seconds >= _HOUR:
        return f"{seconds / _HOUR:.1f} hours"
    return f"{seconds / _MINUTE:.1f} minutes"
