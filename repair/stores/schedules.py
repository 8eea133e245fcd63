"""When a store's drills fall due, and how long their proof lasts.

Each time follows from the drill before it, so a restart forgets nothing.
"""

from sourcekeep.ledger.base.times import parse_duration
from sourcekeep.repair.stores import cron
from sourcekeep.repair.stores.options import StoreOptions

_UNSCHEDULED_FRESHNESS = 7 * 86400


def next_drill(options: StoreOptions, after: float) -> float | None:
    """Return when the schedule calls for the drill that follows one at `after`, or None if there is no schedule."""
    if options.drill_every:
        return after + parse_duration(options.drill_every)
    if options.drill_cron:
        return cron.next_time(options.drill_cron, after)
    return None


def fresh_until(options: StoreOptions, passed_at: float) -> float:
    """Return when a proof lapses: at the second drill that is scheduled after it, or with no schedule in 7 days."""
    first_turn = next_drill(options, passed_at)
    if first_turn is None:
        return passed_at + _UNSCHEDULED_FRESHNESS
    second_turn = next_drill(options, first_turn)
    assert second_turn is not None
    return second_turn
