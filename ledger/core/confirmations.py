"""Make sure that what was confirmed is what is done.

A preview carries a digest of how far its act would reach. Whoever confirms it hands that back, and the act works the
digest out again under the writers' lock.
"""

from sourcekeep.errors import PreviewChanged


def require_confirmed(confirmed: str | None, current: str | None) -> None:
    """Raise PreviewChanged unless the digest that was confirmed is the act's current one.

    A caller who asked for no preview, as with --yes, confirms None, which always passes.
    """
    if confirmed is not None and confirmed != current:
        raise PreviewChanged("What this would do has changed since it was shown, so nothing was done.", "look again")
