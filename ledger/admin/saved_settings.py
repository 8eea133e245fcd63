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
from sourcekeep.ledger.base import files
from sourcekeep.ledger.core.config import SETTINGS_FILE
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.keys.sealing import Damaged, context, seal, unseal

_SET_ASIDE_NAME = "sourcekeep.from-backup.toml"
_TABLE = "saved_settings"  # only a backup has it
_CONTEXT = context("saved settings")
# These say where a ledger lives. A rehearsed restore that took them over would write into the running ledger.
_PLACEMENT = ("database", "vault", "journal", "temporal")
_SECRET_NAME = re.compile(r"(^|_)(token|key|secret|password)$")
_SECRETS_IN_ADDRESS = (
    (re.compile(r"^(https?://)[^/]*@"), r"\1"),  # a user's name alone can be a token
    (re.compile(r"^(https?://[^?]*)\?.*"), r"\1"),
    (re.compile(r"^(\w+://[^:/@]*):[^/]*@"), r"\1@"),
    (re.compile(r"([?&]\w*password=)[^&]*"), r"\1"),
    (re.compile(r"((?:^|\s)\w*password)\s*=\s*(?:'(?:\\.|[^'])*'|\S+)"), r"\1=''"),
)

Tables = dict[str, Any]


@dataclass(frozen=True)
class Saved:
    tables: Tables
    left_out: list[str]  # the dotted names of the settings that are missing, or lack their secret part
    mirror: str | None


@dataclass(frozen=True)
class RestoredSettings:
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
        if self.report.file:
            files.write_private(Path(self.report.file), self.text.encode())


def add_to_backup(ledger: Ledger, backup: Path) -> None:
    """Seal the home's settings into a backup that is being written."""
    tables = tomllib.loads(_text_in(ledger.config.home))
    left_out = [name for name in _PLACEMENT if name in tables]
    kept = _without_secrets(_without_placement(tables), "", left_out)
    saved = Saved(kept, left_out, tables.get("journal", {}).get("mirror"))
    sealed = seal(ledger.keys.records, json.dumps(asdict(saved), default=str).encode(), _CONTEXT)
    with closing(files.connect(backup)) as db:
        db.execute(f"CREATE TABLE {_TABLE} (sealed BLOB NOT NULL)")
        db.execute(f"INSERT INTO {_TABLE} VALUES (?)", [sealed])


def take_from_backup(draft: Ledger, backup: Path) -> Saved | None:
    """Remove the settings from `draft`, a scratch copy of the backup, and return them. Older backups have none."""
    with draft.unchecked(write=True) as tx:
        if not inspect(tx.db).has_table(_TABLE):
            return None
        sealed: Any = tx.db.exec_driver_sql(f"SELECT sealed FROM {_TABLE}").scalar()
        tx.db.exec_driver_sql(f"DROP TABLE {_TABLE}")
    try:
        return Saved(**json.loads(unseal(draft.keys.records, sealed, _CONTEXT)))
    except (Damaged, TypeError):
        raise IntegrityFailure(f"{backup} is damaged, so nothing was restored.", "restore another backup") from None


def plan(home: Path, saved: Saved | None, *, ledger_survives: bool) -> Plan:
    """Settings that the home has are newer than the backup's, so those are only put where there are none."""
    path = home / SETTINGS_FILE
    text = _text_in(home)
    present = tomllib.loads(text)
    own = _without_secrets(_without_placement(present), "", [])
    if ledger_survives and path.exists():
        return Plan(RestoredSettings("kept"))
    if saved is None:
        return Plan(RestoredSettings("kept" if own else "absent"))

    left_out = [name for name in saved.left_out if name not in present]
    restored = "# Restored from a backup, without secrets.\n" + _as_toml(saved.tables)
    if not own:
        return Plan(RestoredSettings("restored", str(path), left_out), f"{text}\n{restored}".lstrip())
    if own == saved.tables:
        return Plan(RestoredSettings("kept"))
    return Plan(RestoredSettings("set_aside", str(home / _SET_ASIDE_NAME), left_out), restored)


def _text_in(home: Path) -> str:
    path = home / SETTINGS_FILE
    return path.read_text("utf-8-sig") if path.exists() else ""


def _without_placement(tables: Tables) -> Tables:
    return {name: table for name, table in tables.items() if name not in _PLACEMENT}


def _without_secrets(value: Any, name: str, left_out: list[str]) -> Any:
    """Copy a setting or a table of them, and add to `left_out` the name of each that held a secret."""
    if isinstance(value, list):
        return [_without_secrets(each, name, left_out) for each in value]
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
        for secret, rest in _SECRETS_IN_ADDRESS:
            address = secret.sub(rest, address)
        if address != value:
            left_out.append(f"the credentials in {name}")
        return address
    return value


def _as_toml(table: Tables, path: tuple[str, ...] = ()) -> str:
    """Write a table's plain values, and then its inner tables. The standard library only reads TOML."""
    plain, inner = "", ""
    for key, value in table.items():
        header = ".".join(map(_toml_key, (*path, key)))
        if isinstance(value, dict):
            body = _as_toml(value, (*path, key))
            inner += body if body.startswith("\n") else f"\n[{header}]\n{body}"
        elif isinstance(value, list) and value and all(isinstance(each, dict) for each in value):
            inner += "".join(f"\n[[{header}]]\n{_as_toml(each, (*path, key))}" for each in value)
        else:
            plain += f"{_toml_key(key)} = {json.dumps(value, ensure_ascii=False)}\n"
    return plain + inner


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else json.dumps(key, ensure_ascii=False)
