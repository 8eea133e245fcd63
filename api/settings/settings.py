"""Read sourcekeep.toml, and find the two folders."""

import os
import re
import tomllib
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from sourcekeep.errors import BadSetting
from sourcekeep.ledger.base.times import parse_duration
from sourcekeep.ledger.base.validation import describe
from sourcekeep.ledger.core.config import SETTINGS_FILE
from sourcekeep.ledger.keys.vault import VaultPlace
from sourcekeep.names import SLUG
from sourcekeep.policy.decisions import RetentionClass
from sourcekeep.repair.connectors.locations import Location, SinkSpec
from sourcekeep.repair.models.specs import BUILT_IN, EXTRACTIVE, ModelSpec
from sourcekeep.results import Limits

FILE_NAME = SETTINGS_FILE
PASSPHRASE_VARIABLE = "SOURCEKEEP_PASSPHRASE"
_DAY = 86400


def _duration(value: Any) -> int:
    return parse_duration(value if isinstance(value, str) else repr(value))


def _url(value: str) -> str:
    if not re.fullmatch(r"https?://(?:[\w.-]+|\[[0-9a-fA-F:]+\])(?::\d{1,5})?(?:/\S*)?", value):
        raise ValueError("it must look like http://127.0.0.1:8181")
    return value


def _address(value: str) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):(\d{1,5})", value, re.ASCII)
    if not match or not 0 < int(match[1]) < 65536:
        raise ValueError("it must look like 127.0.0.1:7233")
    return value


Duration = Annotated[int, BeforeValidator(_duration)]
Interval = Annotated[int, BeforeValidator(_duration), Field(ge=1, le=3650 * _DAY)]
Slug = Annotated[str, Field(pattern=SLUG)]
Url = Annotated[str, AfterValidator(_url)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Retention(_Table):
    source: Duration
    memory: Duration | None = None
    minimum: Duration = 0
    clock: Literal["recorded", "event"] = "recorded"
    models: tuple[str, ...] | None = None
    remote_models: bool = True

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.memory is not None and self.memory < self.source:
            raise ValueError("memory must be at least as long as source")
        if self.minimum and not self.source:
            raise ValueError("a class that keeps nothing can have no minimum")
        return self


class Defaults(_Table):
    writer: str = EXTRACTIVE
    embedder: str = "minilm"
    max_tokens: int = Field(default=Limits.max_tokens, ge=0)
    max_usd: float | None = Field(default=None, ge=0)
    max_seconds: float = Field(default=Limits.max_seconds, gt=0)


class PolicyTable(_Table):
    opa_url: Url | None = None
    opa_token_env: str | None = None
    folder: Path | None = None


class DatabaseTable(_Table):
    url: str | None = Field(default=None, pattern=r"^postgres(ql)?://")
    url_env: str | None = None

    def address(self) -> str | None:
        if self.url_env and not os.environ.get(self.url_env, "").startswith(("postgresql://", "postgres://")):
            raise BadSetting(f"{self.url_env} does not hold a postgresql:// URL.", "set it")
        return os.environ[self.url_env] if self.url_env else self.url


class VaultTable(_Table):
    url: Url
    token_env: str = VaultPlace.token_env
    kv: str = VaultPlace.kv
    transit: str = VaultPlace.transit


class JournalTable(_Table):
    mirror: Path | None = None


class SweepTable(_Table):
    every: Interval = 60
    clock_tolerance: Duration | None = None


class KeysTable(_Table):
    backup_file: Path | None = None
    backup_every: Interval = 3600


class LimitsTable(_Table):
    max_event_bytes: int = Field(default=32 << 20, ge=1024)
    max_request_bytes: int = Field(default=64 << 20, ge=1024)
    requests_per_second: float = Field(default=500, gt=0)


class AlertsTable(_Table):
    every: Interval = 10
    expiry_warning: Duration = 7 * _DAY


class Webhook(_Table):
    url: Url
    secret_env: str


class TemporalTable(_Table):
    address: Annotated[str, AfterValidator(_address)]
    namespace: str = Field(default="default", min_length=1)
    task_queue: Slug | None = None  # default: one named for the ledger
    tls: bool = False
    api_key_env: str | None = None


class LogTable(_Table):
    format: Literal["json", "text"] | None = None  # default: text on a terminal
    level: Literal["debug", "info", "warning", "error"] = "info"


class Settings(_Table):
    retention: dict[str, Retention] = {}
    models: dict[str, ModelSpec] = {}
    sinks: dict[Slug, SinkSpec] = {}
    adoptable: dict[Slug, Location] = {}
    defaults: Defaults = Defaults()
    policy: PolicyTable = PolicyTable()
    database: DatabaseTable = DatabaseTable()
    vault: VaultTable | None = None
    journal: JournalTable = JournalTable()
    sweep: SweepTable = SweepTable()
    keys: KeysTable = KeysTable()
    limits: LimitsTable = LimitsTable()
    alerts: AlertsTable = AlertsTable()
    webhooks: list[Webhook] = []
    temporal: TemporalTable | None = None
    log: LogTable = LogTable()

    @field_validator("models", mode="before")
    @classmethod
    def _name_models(cls, tables: Any) -> Any:
        """A table with a built-in model's name and no backend adjusts that model."""
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise ValueError("write each model as a table, [models.NAME]")
        if EXTRACTIVE in tables or any(table.get("backend") == EXTRACTIVE for table in tables.values()):
            raise ValueError("extractive is built in, and has no settings")
        return {
            name: {
                **(BUILT_IN[name].model_dump() if name in BUILT_IN and "backend" not in table else {}),
                **table,
                "name": name,
            }
            for name, table in tables.items()
        }

    @field_validator("retention")
    @classmethod
    def _keep_none(cls, tables: dict[str, Retention]) -> dict[str, Retention]:
        if "none" in tables:
            raise ValueError("the class none is built in, and cannot be changed")
        return tables

    def classes(self) -> dict[str, RetentionClass]:
        built_in = {
            "standard": RetentionClass("standard", 365 * _DAY, 365 * _DAY),
            "none": RetentionClass("none", 0, 0),
        }
        return built_in | {
            name: RetentionClass(
                name,
                table.source,
                table.memory or table.source,
                table.minimum,
                table.clock,
                table.models,
                table.remote_models,
            )
            for name, table in self.retention.items()
        }


def home_folder() -> Path:
    return (
        Path(os.environ.get("SOURCEKEEP_HOME") or user_data_path("sourcekeep", appauthor=False)).expanduser().absolute()
    )


def keys_folder() -> Path:
    return (
        Path(os.environ.get("SOURCEKEEP_KEYS") or user_data_path("sourcekeep-keys", appauthor=False))
        .expanduser()
        .absolute()
    )


def passphrase() -> bytes:
    """Of key backups, exactly as the environment has it. It is empty if there is none."""
    return os.fsencode(os.environ.get(PASSPHRASE_VARIABLE, ""))


def template() -> bytes:
    return (resources.files("sourcekeep.api") / "data" / FILE_NAME).read_bytes()


def load(home: Path) -> Settings:
    path = home / FILE_NAME
    try:
        return Settings(**tomllib.loads(path.read_text("utf-8-sig"))) if path.exists() else Settings()
    except ValidationError as error:
        raise BadSetting(f"{path} has a bad setting. {describe(error)}.", "correct it; nothing was changed") from None
    except ValueError as error:
        raise BadSetting(f"{path} is not valid TOML: {error}.", "correct it; nothing was changed") from None
