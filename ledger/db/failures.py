"""The errors that say what is wrong with the ledger's database, and what to do about it."""

from sourcekeep.errors import IntegrityFailure, StorageFailure

RESTORE_LEDGER = "sourcekeep restore BACKUP --yes"


class Unsound(IntegrityFailure):
    """The database cannot give what it holds, so nobody knows how much of the source is left."""

    def __init__(self, cause: str):
        super().__init__(f"The ledger's database is damaged: {cause}.", RESTORE_LEDGER)


class Unwritable(StorageFailure):
    """SQLite could not write to a file. Code that was writing a copy of the ledger catches this to name that file."""

    def __init__(self, cause: str):
        super().__init__(f"The ledger's database could not be written: {cause}.", "check the disk, then try again")
        self.cause = cause
