"""The settings that travel in a backup, since stores are of no use without their models and retention classes.

They are saved without secrets, and sealed, so that nobody can redirect a model or a sink by editing a backup.
"""

import json
import re
import tomllib
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import inspect

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.admin.toml_writing import to_toml
from sourcekeep.ledger.base import files
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.core.config import SETTINGS_FILE
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.keys.key_sets import KeySetGivenUp
from sourcekeep.ledger.keys.sealing import Damaged, context

_SET_ASIDE_NAME = "sourcekeep.from-backup.toml"
_TABLE = "saved_settings"  # Only a backup has it.
_CONTEXT = context("saved settings")
# These say where a ledger and its backups live. A rehearsed restore that took them over would write into those.
_PLACEMENT = ("database", "vault", "journal", "temporal", "backup")
_SECRET_NAME = re.compile(r"(^|_)(token|key|secret|password)$")
# Each pattern finds a secret in an address, and is followed by what is left of it.
_SECRETS_IN_ADDRESS = (
    (re.compile(r"^(https?://)[^/]*@"), r"\1"),  # A user's name alone can be a token.
    (re.compile(r"^(https?://[^?]*)\?.*"), r"\1"),  # So can any part of a query.
    (re.compile(r"^(\w+://[^:/@]*):[^/]*@"), r"\1@"),
    (re.compile(r"([?&]\w*password=)[^&]*"), r"\1"),
    (re.compile(r"((?:^|\s)\w*password)\s*=\s*(?:'(?:\\.|[^'])*'|\S+)"), r"\1=''"),
)

Tables = dict[str, Any]


@dataclass(frozen=True)
class SavedSettings:
    """The settings as a backup holds them."""

    tables: Tables
    left_out: list[str]  # the dotted names of the settings that are missing, or lack their secret part
    mirror: str | None  # where the journal's mirror was


@dataclass(frozen=True)
class RestoredSettings:
    """What became of a backup's settings."""

    # `set_aside`: the home has other settings, which stay. `absent`: neither the backup nor the home has any.
    outcome: Literal["restored", "set_aside", "kept", "absent"]
    file: str | None = None
    left_out: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Plan:
    """What a restore will do about the settings."""

    report: RestoredSettings
    text: str = ""

    def carry_out(self) -> None:
        """Write the file that the report names, if it names one."""
        if self.report.file:
            files.write_private(Path(self.report.file), self.text.encode())


def add_to_backup(ledger: Ledger, backup: Path) -> None:
    """Seal the home's settings into a backup that is being written."""
    tables = tomllib.loads(_settings_text(ledger.config.home))
    saved = _to_saved(tables)
    plain = json.dumps(asdict(saved), default=str).encode()
    with closing(files.connect(backup)) as db:
        [revision] = db.execute("SELECT key_revision FROM state").fetchone()  # A restore then needs no newer keys.
        sealed = ledger.key_sets.in_force(revision).seal("settings", plain, _CONTEXT)
        db.execute(f"CREATE TABLE {_TABLE} (sealed BLOB NOT NULL)")
        db.execute(f"INSERT INTO {_TABLE} VALUES (?)", [sealed])


def take_from_backup(draft: Ledger, backup: PathOrUrl) -> SavedSettings | None:
    """Remove the settings from `draft`, a scratch copy of the backup, and return them. Older backups have none."""
    with draft.unchecked(write=True) as tx:
        if not inspect(tx.db).has_table(_TABLE):
            return None
        sealed: Any = tx.db.exec_driver_sql(f"SELECT sealed FROM {_TABLE}").scalar()
        tx.db.exec_driver_sql(f"DROP TABLE {_TABLE}")
    try:
        plain = draft.key_sets.unseal("settings", sealed, _CONTEXT)
        return SavedSettings(**json.loads(plain))
    except KeySetGivenUp:
        return None
    except (Damaged, TypeError):
        raise IntegrityFailure(f"{backup} is damaged, so nothing was restored.", "restore another backup") from None


def plan(home: Path, saved: SavedSettings | None, *, ledger_survives: bool) -> Plan:
    """Decide what to do with a backup's settings. They never replace the home's own, which are newer."""
    path = home / SETTINGS_FILE
    present_text = _settings_text(home)
    present = tomllib.loads(present_text)
    own_tables = _to_saved(present).tables
    keep = Plan(RestoredSettings("kept"))
    if ledger_survives and path.exists():
        return keep
    if saved is None:
        return keep if own_tables else Plan(RestoredSettings("absent"))

    left_out = [name for name in saved.left_out if name not in present]
    restored_text = "# Restored from a backup, without secrets.\n" + to_toml(saved.tables)
    if not own_tables:  # At most, the home says where the ledger lives.
        report = RestoredSettings("restored", file=str(path), left_out=left_out)
        return Plan(report, text=f"{present_text}\n{restored_text}".lstrip())
    if own_tables == saved.tables:
        return keep
    report = RestoredSettings("set_aside", file=str(home / _SET_ASIDE_NAME), left_out=left_out)
    return Plan(report, text=restored_text)


def _settings_text(home: Path) -> str:
    path = home / SETTINGS_FILE
    if not path.exists():
        return ""
    return path.read_text("utf-8-sig")


def _to_saved(tables: Tables) -> SavedSettings:
    """Return the settings without their secrets, and without those that say where the ledger lives."""
    left_out = [name for name in _PLACEMENT if name in tables]
    portable = {name: table for name, table in tables.items() if name not in _PLACEMENT}
    kept = _without_secrets(portable, "", left_out)
    mirror = tables.get("journal", {}).get("mirror")
    return SavedSettings(tables=kept, left_out=left_out, mirror=mirror)


def _without_secrets(value: Any, name: str, left_out: list[str]) -> Any:
    """Copy a setting or a table of them, and add to `left_out` the name of each that held a secret."""
    if isinstance(value, list):
        return [_without_secrets(element, name, left_out) for element in value]
    if isinstance(value, dict):
        kept = {}
        for key, inner in value.items():
            inner_name = f"{name}.{key}".lstrip(".")
            if isinstance(inner, str) and _SECRET_NAME.search(key):
                left_out.append(inner_name)
            else:
                kept[key] = _without_secrets(inner, inner_name, left_out)
        return kept
    if isinstance(value, str) and name.endswith("url"):
        address = value
        for secret, remainder in _SECRETS_IN_ADDRESS:
            address = secret.sub(remainder, address)
        if address != value:
            left_out.append(f"the credentials in {name}")
        return address
    return value
