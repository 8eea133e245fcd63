"""Where a ledger and its keys are, and the settings that it runs under."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sourcekeep.errors import NotFound
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.base.times import Clock
from sourcekeep.ledger.core.sinks import Sink
from sourcekeep.ledger.journal.journal import Shelf
from sourcekeep.ledger.journal.journal_file import JournalFile
from sourcekeep.ledger.journal.vault_journal import VaultJournal
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.ledger.keys.keystore import KeyStore
from sourcekeep.ledger.keys.root_passphrases import RootPassphrases
from sourcekeep.ledger.keys.vault import Vault, VaultPlace
from sourcekeep.ledger.keys.vault_keys import VaultKeys
from sourcekeep.policy.bundle import Bundle
from sourcekeep.policy.decisions import RetentionClass
from sourcekeep.policy.engines import EmbeddedEngine, Engine

SETTINGS_FILE = "sourcekeep.toml"
IN_POSTGRESQL = Path("postgresql")  # stands for the ledger itself, where a command takes a file
_JOURNAL_FILE = "journal.db"


@dataclass(frozen=True)
class Config:
    """All that is needed to open a ledger."""

    home: Path  # the folder of the settings and of the SQLite file
    keys: Path  # the folder that holds each ledger's keys and journal, under its id
    classes: Mapping[str, RetentionClass]
    start_engine: Callable[[Bundle], Engine] = EmbeddedEngine  # Returns what evaluates a policy's rules.
    journal_mirror: Path | None = None
    clock_tolerance: int | None = None  # None leaves it to timekeeping.py
    max_event_bytes: int = 32 << 20
    request_due: int = 30 * 86400  # the seconds within which an erasure request must be decided
    clock: Clock = field(default_factory=Clock)
    sinks: Mapping[str, Sink] = field(default_factory=dict)
    database_url: str | None = field(default=None, repr=False)  # of PostgreSQL; otherwise it is the SQLite file
    vault: VaultPlace | None = None  # otherwise the keys and the journal are in `keys`
    key_backup: PathOrUrl | None = None  # the backup that Sourcekeep itself keeps up to date
    passphrase: bytes = field(default=b"", repr=False)  # of that backup; empty if this process was not given it
    root_passphrases: RootPassphrases = field(default_factory=RootPassphrases, repr=False)

    @property
    def database(self) -> Path:
        """The SQLite file, which is not used if the settings name PostgreSQL."""
        return self.home / "ledger.db"

    @property
    def restore_in_place(self) -> str:
        """The command that mends the ledger's own database from its journal."""
        if self.database_url:
            return f"sourcekeep restore {IN_POSTGRESQL} --yes"
        return f"sourcekeep restore {self.database} --yes"

    def retention(self, name: str) -> RetentionClass:
        """Return the retention class of this name. Raise NotFound if the settings define none."""
        if name not in self.classes:
            known = ", ".join(sorted(self.classes))
            raise NotFound(
                f"There is no retention class '{name}'. The classes are: {known}.",
                f"add a [retention.{name}] table to sourcekeep.toml",
            )
        return self.classes[name]

    def keystore(self, ledger_id: str) -> KeyStore:
        """Return a ledger's key store: Vault if the settings name one, and otherwise its key file."""
        if self.vault:
            return VaultKeys(Vault(self.vault, ledger_id))
        return self.key_file(ledger_id)

    def key_file(self, ledger_id: str) -> KeyFile:
        """Return the key file that a ledger has when it uses no Vault. It may not exist."""
        return KeyFile(self.keys / ledger_id, self.root_passphrases)

    def shelves(self, ledger_id: str) -> list[Shelf]:
        """Return where a ledger's journal is stored, and then where its mirror is, if it has one."""
        shelves: list[Shelf] = []
        if self.vault:
            shelves.append(VaultJournal(Vault(self.vault, ledger_id)))
        else:
            shelves.append(JournalFile(self.keys / ledger_id / _JOURNAL_FILE))
        if self.journal_mirror:
            shelves.append(JournalFile(self.journal_mirror / ledger_id / _JOURNAL_FILE))
        return shelves
