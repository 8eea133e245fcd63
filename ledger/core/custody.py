"""What is kept apart from a ledger's database, and vouches for it: the keys and the journals."""

from functools import cached_property

from sourcekeep.errors import Conflict
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.journal.journal import Journal
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.ledger.keys.key_sets import KeySet, KeySets
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.ledger.keys.wrapping import Wrapping
from sourcekeep.ledger.log.checkpoints import Signer


class Custody:
    """The keys and journals of one ledger. Ledger adds the database to them.

    Each is opened when it is first used, so a ledger that has lost them can still be opened to explain or mend that.
    """

    def __init__(self, config: Config, ledger_id: str):
        if config.vault and config.key_file(ledger_id).exists():  # No erasure would reach the keys in that file.
            raise Conflict(f"The settings name a Vault, but the keys are in {config.keys}.", "sourcekeep move")
        self.config = config
        self.id = ledger_id
        self.keystore = config.keystore(ledger_id)
        self.key_sets = KeySets(self.keystore)

    @cached_property
    def keys(self) -> Keyring:
        """The key for names. Those of the ledger's segments are fetched from `keystore` each time."""
        return Keyring.load(self.keystore)

    def check_keys(self) -> None:
        """Read the ledger's own keys afresh, since those in memory may have been lost from the key store meanwhile.

        Raise KeyMissing if the first ones are. If the set in force is, the next transaction raises that.
        """
        if isinstance(self.keystore, KeyFile):
            self.keystore.root_file.kms.forget()  # Its key may have been disabled.
        Keyring.load(self.keystore)
        self.key_sets.refresh()

    def root_wrapping(self) -> Wrapping | None:
        """Return how the root key is held in its file, or None if it is in Vault."""
        if isinstance(self.keystore, KeyFile):
            return self.keystore.root_file.wrapping()
        return None

    def signer(self, key_set: KeySet) -> Signer:
        """Return a set's key for signing checkpoints and receipts, under the ledger's name."""
        return Signer(f"sourcekeep/{self.id}", key_set.signing)

    @cached_property
    def journals(self) -> list[Journal]:
        """The journal, and then its mirror if there is one."""
        return [Journal(shelf, self.keys, self.key_sets) for shelf in self.config.shelves(self.id)]

    def surviving_journals(self) -> list[Journal]:
        """Return those of the journal and its mirror that exist.

        If neither does, return the journal all the same. Reading it then raises the error that says it is missing.
        """
        surviving = [journal for journal in self.journals if journal.exists()]
        return surviving or self.journals[:1]

    def _replace_config(self, config: Config) -> None:
        self.config = config
        vars(self).pop("journals", None)  # The mirror may have changed.
