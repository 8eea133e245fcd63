"""Remove the timers that `delete_version_after` has put on a ledger's documents. vault.py says what a timer is.

Unsetting it is not enough, since a version keeps the timer with which it was written. So the document is written again.
"""

from collections.abc import Iterator

from sourcekeep.errors import StorageFailure
from sourcekeep.ledger.keys.vault import Deleted, Vault

_MOST_COMMANDS_SHOWN = 50


def remove_timers(vault: Vault) -> None:
    """Give each document that has a timer a new version without one.

    Raise if the setting is still in force, or if timers have run out. The token may not undelete those documents.
    """

    def remove_timer(path: str) -> Deleted | None:
        try:
            vault.update(path, lambda document: document)
        except Deleted as error:
            return error
        return None

    paths = list(_documents_under(vault, ""))
    vault.in_parallel(vault.require_lasting, paths)
    deleted = [error for error in vault.in_parallel(remove_timer, paths) if error]
    if deleted:
        commands = "; ".join(error.undelete for error in deleted[:_MOST_COMMANDS_SHOWN])
        raise StorageFailure(
            f"{len(deleted):,} of the ledger's documents were deleted in {vault.name}, and can be undeleted.",
            f"{commands}; sourcekeep doctor",
        )


def _documents_under(vault: Vault, folder: str) -> Iterator[str]:
    for name in vault.names(folder):
        if name.endswith("/"):
            yield from _documents_under(vault, folder + name)
        else:
            yield folder + name
