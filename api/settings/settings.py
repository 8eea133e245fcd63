"""Read what the user has set: sourcekeep.toml, and the environment's two folders and passphrase."""

import os
import tomllib
from importlib import resources
from pathlib import Path

from platformdirs import user_data_path
from pydantic import ValidationError

from sourcekeep.api.settings.schema import Settings
from sourcekeep.errors import BadSetting
from sourcekeep.ledger.base.validation import describe
from sourcekeep.ledger.core.config import SETTINGS_FILE

FILE_NAME = SETTINGS_FILE
PASSPHRASE_VARIABLE = "SOURCEKEEP_PASSPHRASE"
_ADVICE = "correct it; nothing was changed"


def load(home: Path) -> Settings:
    """Return the settings of a home, or the defaults if it has no file. Raise BadSetting if the file is not valid."""
    path = home / FILE_NAME
    if not path.exists():
        return Settings()
    try:
        tables = tomllib.loads(path.read_text("utf-8-sig"))
        return Settings.model_validate(tables, context=home)
    except ValidationError as error:
        raise BadSetting(f"{path} has a bad setting. {describe(error)}.", _ADVICE) from None
    except ValueError as error:
        raise BadSetting(f"{path} is not valid TOML: {error}.", _ADVICE) from None


def template() -> bytes:
    """Return the file that a new home starts with, which explains each setting."""
    file = resources.files("sourcekeep.api") / "data" / FILE_NAME
    return file.read_bytes()


def home_folder() -> Path:
    """Return the folder of the ledger and its settings."""
    return _folder("SOURCEKEEP_HOME", default_name="sourcekeep")


def keys_folder() -> Path:
    """Return the folder of the keys and the journal."""
    return _folder("SOURCEKEEP_KEYS", default_name="sourcekeep-keys")


def passphrase() -> bytes:
    """Return the passphrase of key backups, exactly as the environment has it. It is empty if there is none."""
    return os.fsencode(os.environ.get(PASSPHRASE_VARIABLE, ""))


def _folder(variable: str, default_name: str) -> Path:
    folder = os.environ.get(variable) or user_data_path(default_name, appauthor=False)
    return Path(folder).expanduser().absolute()
