"""One run of a command: who asks, the ledger that it opens, and how it replies."""

import re
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, TypeVar

from sourcekeep.api.cli import terminal
from sourcekeep.errors import PreviewChanged, UsageError
from sourcekeep.names import SLUG

if TYPE_CHECKING:
    from sourcekeep.api.operations.calls import Call
    from sourcekeep.api.settings.wiring import Place, Service
    from sourcekeep.ledger.core.callers import Caller


class _Confirmable(Protocol):
    @property
    def confirmation(self) -> str | None: ...


Report = TypeVar("Report", bound=_Confirmable)


class Invocation:
    """What a command is given first. The ledger is opened when the command first needs it."""

    progress = staticmethod(terminal.progress)
    program_started: ClassVar[float | None] = None  # by time.monotonic(), if the process runs just this command

    def __init__(self, as_json: bool, tenant: str, purpose: str):
        if not re.fullmatch(SLUG, tenant):
            raise UsageError("A tenant's name has up to 64 letters, digits, dots, dashes and underscores.")
        self.started = self.program_started or time.monotonic()
        self.as_json = as_json
        self.tenant = tenant
        self.purpose = purpose
        self.exit_status = 0
        self._service: Service | None = None

    @cached_property
    def place(self) -> "Place":
        """The folders of the ledger and its keys, as the environment names them."""
        from sourcekeep.api.settings.wiring import Place

        place = Place.from_environment()
        if terminal.is_interactive():
            passphrases = place.root_passphrases
            passphrases.ask_current = partial(terminal.ask_passphrase, "Passphrase of the root key", is_new=False)
            passphrases.ask_new = partial(terminal.ask_passphrase, "New passphrase of the root key", is_new=True)
        return place

    @property
    def service(self) -> "Service":
        """The open ledger, with its settings."""
        from sourcekeep.api.settings.wiring import Service

        if self._service is None:
            self._service = Service(self.place)
            self.place.root_passphrases.ask_current = None  # Opening has asked. A server must not do so later.
        return self._service

    @property
    def caller(self) -> "Caller":
        """The ledger's owner. Whoever can run a command has its files and keys."""
        from sourcekeep.ledger.core.callers import Caller
        from sourcekeep.policy.decisions import owner

        return Caller(owner(self.tenant), self.tenant, self.purpose)

    @property
    def as_owner(self) -> "Call":
        """The call that a command passes to an operation. It opens the ledger."""
        from sourcekeep.api.operations.calls import Call

        return Call(self.service, self.caller)

    def reply(self, data: object, text: str | Callable[[Any], str], exit_status: int = 0) -> None:
        """Print the result: `data` under --json, and otherwise `text`, which may be a presenter to give `data` to."""
        if exit_status:
            self.exit_status = exit_status
        if self.as_json:
            terminal.print_json(data)
        elif isinstance(text, str):
            terminal.say(text)
        else:
            terminal.say(text(data))

    def close(self) -> None:
        """Close the ledger, if it was opened."""
        if self._service is not None:
            self._service.close()


def after_preview(
    act: Callable[..., Report],
    describe: Callable[[Report], str],
    *,
    dry_run: bool,
    yes: bool,
    is_harmless: Callable[[Report], bool] = lambda preview: False,
) -> Report:
    """Show what `act` would do, ask, and do just that. If it would reach further by then, show it again.

    `act` is an operation that takes `dry_run` and `confirmation`. Nobody is asked about a preview that `is_harmless`.
    """
    if dry_run or yes:
        return act(dry_run=dry_run)
    while True:
        preview = act(dry_run=True)
        if not is_harmless(preview):
            terminal.confirm(describe(preview))
        try:
            return act(dry_run=False, confirmation=preview.confirmation)
        except PreviewChanged as error:
            terminal.warn(error.message)
