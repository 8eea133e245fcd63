"""What sourcekeep.toml may hold: one class for each of its tables. api/data/sourcekeep.toml explains every setting.

Durations are in seconds once they are read. A setting whose name ends in `_env` names an environment variable, so
that no secret need be in the file.
"""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from sourcekeep.api.settings.budget_table import BudgetTable
from sourcekeep.api.settings.sign_in_tables import OidcTable, ServerTable
from sourcekeep.api.settings.store_tables import StoreTable, refuse_repeats
from sourcekeep.api.settings.trace_tables import TracesTable
from sourcekeep.api.settings.watch_tables import WatchTable
from sourcekeep.errors import BadSetting
from sourcekeep.ledger.base import storage
from sourcekeep.ledger.base.times import parse_duration
from sourcekeep.ledger.keys.vault import VaultPlace
from sourcekeep.names import SLUG
from sourcekeep.policy.decisions import RetentionClass
from sourcekeep.repair.connectors.locations import Location, SinkSpec
from sourcekeep.repair.models.specs import BUILT_IN, EXTRACTIVE, ModelSpec
from sourcekeep.repair.pipelines.specs import PipelineSpec
from sourcekeep.results import Limits

_DAY = 86400
_HOST = r"(?:[\w.-]+|\[[0-9a-fA-F:]+\])"  # a name, an IPv4 address, or an IPv6 address in brackets
_MAX_PORT = 65535
_BUILT_IN_CLASSES = {
    "standard": RetentionClass("standard", source=365 * _DAY, memory=365 * _DAY),
    "none": RetentionClass("none", source=0, memory=0),
}


def _parse_duration(value: object) -> int:
    if isinstance(value, str):
        return parse_duration(value)
    return parse_duration(repr(value))  # It refuses a bare number, and says that a unit is needed.


def _check_url(value: str) -> str:
    if not re.fullmatch(rf"https?://{_HOST}(?::\d{{1,5}})?(?:/\S*)?", value):
        raise ValueError("it must look like http://127.0.0.1:8181")
    return value


def _check_address(value: str) -> str:
    match = re.fullmatch(rf"{_HOST}:(?P<port>\d{{1,5}})", value, re.ASCII)
    if not match or not 0 < int(match["port"]) <= _MAX_PORT:
        raise ValueError("it must look like 127.0.0.1:7233")
    return value


def _from_home(path: Path, info: ValidationInfo) -> Path:
    home: Path = info.context or Path()
    return home / path.expanduser()


def _require_https(url: str | None, ca_file: Path | None) -> None:
    if ca_file and not str(url).startswith("https://"):
        raise ValueError("an authority is named, so the URL must begin with https://")


Duration = Annotated[int, BeforeValidator(_parse_duration)]
Interval = Annotated[Duration, Field(ge=1, le=3650 * _DAY)]
PathOrUrlText = Annotated[str, Field(min_length=1), AfterValidator(storage.check_setting)]
Slug = Annotated[str, Field(pattern=SLUG)]
Url = Annotated[str, AfterValidator(_check_url)]
Address = Annotated[str, AfterValidator(_check_address)]
CaFile = Annotated[Path, AfterValidator(_from_home)]  # in PEM: the authority that signed a server's certificate


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Retention(_Table):
    """[retention.NAME]: how long one class of histories is kept, and which models may read it."""

    source: Duration
    memory: Duration | None = None
    minimum: Duration = 0
    clock: Literal["recorded", "event"] = "recorded"
    models: tuple[str, ...] | None = None
    remote_models: bool = True
    mask_secrets: bool = False

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.memory is not None and self.memory < self.source:
            raise ValueError("memory must be at least as long as source")
        if self.minimum and not self.source:
            raise ValueError("a class that keeps nothing can have no minimum")
        return self

    def as_class(self, name: str) -> RetentionClass:
        """Return the class as policy is told of it. By default, memory is kept as long as its source."""
        return RetentionClass(
            name=name,
            source=self.source,
            memory=self.memory or self.source,
            minimum=self.minimum,
            clock=self.clock,
            models=self.models,
            remote_models=self.remote_models,
            mask_secrets=self.mask_secrets,
        )


class Defaults(_Table):
    """[defaults]: the models and limits of a store that names none."""

    writer: str = EXTRACTIVE
    embedder: str = "minilm"
    hybrid_search: bool = True  # whether new notes and graphs get the embedder too
    max_tokens: int = Field(default=Limits.max_tokens, ge=0)
    max_usd: float | None = Field(default=None, ge=0)
    max_seconds: float = Field(default=Limits.max_seconds, gt=0)


class PolicyTable(_Table):
    """[policy]: the folder of the user's own Rego, and the OPA server if one evaluates it."""

    opa_url: Url | None = None
    opa_token_env: str | None = None
    opa_ca_file: CaFile | None = None
    folder: Path | None = None

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        _require_https(self.opa_url, self.opa_ca_file)
        return self


class DatabaseTable(_Table):
    """[database]: the PostgreSQL to use in place of the SQLite file."""

    url: str | None = Field(default=None, pattern=r"^postgres(ql)?://")
    url_env: str | None = None

    def address(self) -> str | None:
        """Return the URL of PostgreSQL, or None for SQLite. The environment's wins over the file's."""
        if not self.url_env:
            return self.url
        url = os.environ.get(self.url_env, "")
        if not url.startswith(("postgresql://", "postgres://")):
            raise BadSetting(f"{self.url_env} does not hold a postgresql:// URL.", "set it")
        return url


class VaultTable(_Table):
    """[vault]: the Vault that holds the keys and the journal in place of the keys' folder."""

    url: Url
    token_env: str = VaultPlace.token_env
    kv: str = VaultPlace.kv
    transit: str = VaultPlace.transit
    namespace: str | None = Field(default=None, pattern=r"^[!-~]*$")  # default: VAULT_NAMESPACE
    ca_file: CaFile | None = None

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        _require_https(self.url, self.ca_file)
        return self


class JournalTable(_Table):
    """[journal]: where a second copy of the journal is kept."""

    mirror: Path | None = None


class SweepTable(_Table):
    """[sweep]: how often a server sweeps, and how far the clock may jump unconfirmed."""

    every: Interval = 60
    clock_tolerance: Duration | None = None


class AdoptionTable(_Table):
    """[adoption]: how often a server reads the adopted stores."""

    read_every: Interval = 3600


class KeysTable(_Table):
    """[keys]: the backup of the keys that Sourcekeep keeps up to date."""

    backup_file: PathOrUrlText | None = None
    backup_every: Interval = 3600


class BackupTable(_Table):
    """[backup]: where and how often a server backs up the ledger, and how many of those backups it keeps."""

    folder: PathOrUrlText
    every: Interval = _DAY
    keep: int = Field(default=7, ge=1)
    rehearse_every: Interval | None = None
    rehearse_sample: int = Field(default=10, ge=0)  # histories of each store


class LimitsTable(_Table):
    """[limits]: the largest event and request, and the rate of each token."""

    max_event_bytes: int = Field(default=32 << 20, ge=1024)
    max_request_bytes: int = Field(default=64 << 20, ge=1024)
    requests_per_second: float = Field(default=500, gt=0)


class AlertsTable(_Table):
    """[alerts]: how often a server looks for trouble, and how early it warns of an expiry."""

    every: Interval = 10
    expiry_warning: Duration = 7 * _DAY
    max_backup_age: Duration = 7 * _DAY  # of backups that are not scheduled


class Webhook(_Table):
    """[[webhooks]]: one receiver of alerts, and the secret that signs them."""

    url: Url
    secret_env: str


class TemporalTable(_Table):
    """[temporal]: the Temporal server through which jobs reach workers."""

    address: Address
    namespace: str = Field(default="default", min_length=1)
    task_queue: Slug | None = None  # default: one named for the ledger
    tls: bool | None = None
    api_key_env: str | None = None
    ca_file: CaFile | None = None

    @property
    def uses_tls(self) -> bool:
        """Whether TLS is spoken. By default it is if there is an API key or an authority."""
        if self.tls is None:
            return bool(self.api_key_env or self.ca_file)
        return self.tls

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        if self.ca_file and not self.uses_tls:
            raise ValueError("an authority is named, so tls cannot be false")
        return self


class LogTable(_Table):
    """[log]: the format and the level of a server's or a worker's log."""

    format: Literal["json", "text"] | None = None  # default: text on a terminal
    level: Literal["debug", "info", "warning", "error"] = "info"


class Settings(_Table):
    """The whole file. An empty one is valid."""

    retention: dict[str, Retention] = {}
    models: dict[str, ModelSpec] = {}
    pipelines: dict[Slug, PipelineSpec] = {}
    sinks: dict[Slug, SinkSpec] = {}
    adoptable: dict[Slug, Location] = {}
    stores: Annotated[dict[Slug, StoreTable], AfterValidator(refuse_repeats)] = {}
    defaults: Defaults = Defaults()
    budget: BudgetTable = BudgetTable()
    policy: PolicyTable = PolicyTable()
    database: DatabaseTable = DatabaseTable()
    vault: VaultTable | None = None
    journal: JournalTable = JournalTable()
    sweep: SweepTable = SweepTable()
    adoption: AdoptionTable = AdoptionTable()
    keys: KeysTable = KeysTable()
    backup: BackupTable | None = None
    limits: LimitsTable = LimitsTable()
    traces: TracesTable = TracesTable()
    watch: dict[Slug, WatchTable] = {}
    alerts: AlertsTable = AlertsTable()
    webhooks: list[Webhook] = []
    temporal: TemporalTable | None = None
    log: LogTable = LogTable()
    server: ServerTable = ServerTable()
    oidc: OidcTable | None = None

    def classes(self) -> dict[str, RetentionClass]:
        """Return the retention classes by name: the built-in ones, and the user's."""
        own = {name: table.as_class(name) for name, table in self.retention.items()}
        return _BUILT_IN_CLASSES | own

    @model_validator(mode="after")
    def _check_class_of_traces(self) -> Self:
        if self.traces.retention is not None and self.traces.retention not in self.classes():
            raise ValueError("traces.retention must name a retention class")
        return self

    @model_validator(mode="after")
    def _check_redirect_address(self) -> Self:
        if self.oidc and self.oidc.client_id and not self.server.public_url:
            raise ValueError("oidc.client_id needs server.public_url, to which the provider sends people back")
        return self

    @model_validator(mode="after")
    def _check_rehearsals(self) -> Self:
        if self.backup and self.backup.rehearse_every and not self.keys.backup_file:
            raise ValueError("backup.rehearse_every needs keys.backup_file, since no backup opens without the keys")
        return self

    @field_validator("models", mode="before")
    @classmethod
    def _complete_models(cls, tables: Any) -> Any:
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise ValueError("write each model as a table, [models.NAME]")
        backends = [table.get("backend") for table in tables.values()]
        if EXTRACTIVE in tables or EXTRACTIVE in backends:
            raise ValueError("extractive is built in, and has no settings")
        return {name: _complete_model(name, table) for name, table in tables.items()}

    @field_validator("retention")
    @classmethod
    def _protect_class_none(cls, tables: dict[str, Retention]) -> dict[str, Retention]:
        if "none" in tables:
            raise ValueError("the class none is built in, and cannot be changed")
        return tables


def _complete_model(name: str, table: dict[str, Any]) -> dict[str, Any]:
    """Return a model's table with its name. One with a built-in model's name and no backend adjusts that model."""
    inherited = {}
    if name in BUILT_IN and "backend" not in table:
        inherited = BUILT_IN[name].model_dump()
    return {**inherited, **table, "name": name}
