"""What was confirmed is what is done.

A preview carries a digest of how far its act would reach. Whoever confirms it hands that back, and the act works the
digest out again under the writers' lock.
"""

from sourcekeep.errors import PreviewChanged


def require_confirmed(given: str | None, now: str | None) -> None:
    """None is given by a caller who asked for no preview, as with --yes."""
    if given not in (None, now):
        raise PreviewChanged("What this would do has changed since it was shown, so nothing was done.", "look again")
