"""What a repair can be asked to do, by a user or by a migration."""

from collections.abc import Callable
from dataclasses import dataclass

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.results import Limits


@dataclass(frozen=True)
class RepairRequest:
    """The options of `sourcekeep repair`."""

    full: bool = False  # use nothing of the active generation again
    dry_run: bool = False
    accept_loss: bool = False
    drop_orphans: bool = False
    confirmation: str | None = None  # of the verdict that was shown; without it, the verdict as the repair begins
    subject: str | None = None  # the keyed hash, in hexadecimal, of the one subject to rebuild
    refresh: bool = False  # go on from what remains if a loss is not accepted, as a scheduled refresh does
    activate: bool = True  # If not, the new generation is left waiting.
    from_waiting: bool = False  # build on the waiting generation and on no other, in order to activate it
    waiting_id: str | None = None  # of that generation

    @property
    def gives_something_up(self) -> bool:
        """Whether it accepts a loss or drops orphans, which is what a confirmation covers."""
        return self.accept_loss or self.drop_orphans

    @property
    def subject_hash(self) -> bytes | None:
        """The keyed hash of the one subject to rebuild, if there is one."""
        if self.subject is None:
            return None
        return bytes.fromhex(self.subject)


@dataclass(frozen=True)
class Side:
    """One side of a migration: a generation that is built by the given store's options, saved or not."""

    owner: str
    base: int | None = None  # the id of a generation whose items may be used again
    limits: Limits | None = None
    # This runs just before the activation, in its transaction, and may raise. Without it, the generation stays staged.
    switch: Callable[[Transaction], None] | None = None
    despite_loss: bool = False  # build from what remains, and accept only the kinds of loss that the store declares
