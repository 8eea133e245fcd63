"""Where a ledger and its keys are, and the terms that it runs under."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sourcekeep.errors import NotFound
from sourcekeep.ledger.base.times import Clock
from sourcekeep.ledger.core.sinks import Sink
from sourcekeep.ledger.journal.journal import Shelf
from sourcekeep.ledger.journal.journal_file import JournalFile
from sourcekeep.ledger.journal.vault_journal import VaultJournal
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.ledger.keys.keystore import KeyStore
from sourcekeep.ledger.keys.vault import Vault, VaultPlace
from sourcekeep.ledger.keys.vault_keys import VaultKeys
from sourcekeep.policy.bundle import Bundle
from sourcekeep.policy.decisions import RetentionClass
from sourcekeep.policy.engines import EmbeddedEngine, Engine

SETTINGS_FILE = "sourcekeep.toml"
IN_POSTGRESQL = Path("postgresql")  # stands for the ledger itself, where a command takes a file


@dataclass(frozen=True)
class Config:
    home: Path
    keys: Path
    classes: Mapping[str, RetentionClass]
    start_engine: Callable[[Bundle], Engine] = EmbeddedEngine
    journal_mirror: Path | None = None
    clock_tolerance: int | None = None  # None leaves it to timekeeping.py
    max_event_bytes: int = 32 << 20
    clock: Clock = field(default_factory=Clock)
    sinks: Mapping[str, Sink] = field(default_factory=dict)
    database_url: str | None = field(default=None, repr=False)  # of PostgreSQL; otherwise it is the SQLite file
    vault: VaultPlace | None = None  # otherwise the keys and the journal are in `keys`
    key_backup: Path | None = None  # the one that Sourcekeep keeps up itself
    passphrase: bytes = field(default=b"", repr=False)  # of that; empty if this process was not given it

    @property
    def database(self) -> Path:
        return self.home / "ledger.db"

    @property
    def restore_in_place(self) -> str:
        return f"sourcekeep restore {IN_POSTGRESQL if self.database_url else self.database} --yes"

    def key_file(self, ledger_id: str) -> KeyFile:
        return KeyFile(self.keys / ledger_id)

    def keystore(self, ledger_id: str) -> KeyStore:
        return VaultKeys(Vault(self.vault, ledger_id)) if self.vault else self.key_file(ledger_id)

    def shelves(self, ledger_id: str) -> list[Shelf]:
        """Of the journal, then of its mirror if there is one."""
        own = (
            VaultJournal(Vault(self.vault, ledger_id))
            if self.vault
            else JournalFile(self.keys / ledger_id / "journal.db")
        )
        return [own, *([JournalFile(self.journal_mirror / ledger_id / "journal.db")] if self.journal_mirror else [])]

    def retention(self, name: str) -> RetentionClass:
        if name not in self.classes:
            raise NotFound(
                f"There is no retention class '{name}'. The classes are: {', '.join(sorted(self.classes))}.",
                f"add a [retention.{name}] table to sourcekeep.toml",
            )
        return self.classes[name]
