"""What sourcekeep.toml may hold: one class for each of its tables. The docstring under each field explains it,
and `make reference` puts that in the manual. api/data/sourcekeep.toml has examples.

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
    """How long raw events are kept: a duration, or "forever"."""
    memory: Duration | None = None
    """How long notes and facts are kept, which cannot be less than their source. Default: as `source`."""
    minimum: Duration = 0
    """How long events must be kept before they may be erased. Default: no minimum."""
    clock: Literal["recorded", "event"] = "recorded"
    """Whether an event's age counts from when it was recorded, or from its own time."""
    models: tuple[str, ...] | None = None
    """The only models that may read these histories. Default: any model."""
    remote_models: bool = True
    """Whether models behind a URL may read these histories."""
    mask_secrets: bool = False
    """Whether keys, tokens and card numbers are masked before an event is recorded."""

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
    """The model that writes notes and facts."""
    embedder: str = "minilm"
    """The model that makes vectors for search."""
    hybrid_search: bool = True
    """Whether new stores of notes and graphs get the embedder too. Without it, they are searched by keyword."""
    max_tokens: int = Field(default=Limits.max_tokens, ge=0)
    """The most tokens that one repair or drill may use."""
    max_usd: float | None = Field(default=None, ge=0)
    """The most dollars that one repair or drill may cost. Default: no limit."""
    max_seconds: float = Field(default=Limits.max_seconds, gt=0)
    """The most seconds that one repair or drill may take."""


class PolicyTable(_Table):
    """[policy]: the folder of the user's own Rego, and the OPA server if one evaluates it."""

    opa_url: Url | None = None
    """The URL of an OPA server that evaluates the policy. Default: the embedded engine."""
    opa_token_env: str | None = None
    """The variable that holds the OPA server's bearer token."""
    opa_ca_file: CaFile | None = None
    """A PEM file of the authority that signed the server's certificate. Default: the public authorities."""
    folder: Path | None = None
    """The folder of your own Rego files. They are in force after `sourcekeep policy apply`."""

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        _require_https(self.opa_url, self.opa_ca_file)
        return self


class DatabaseTable(_Table):
    """[database]: the PostgreSQL to use in place of the SQLite file."""

    url: str | None = Field(default=None, pattern=r"^postgres(ql)?://")
    """The `postgresql://` URL of the database. Default: the file `ledger.db`, in the home."""
    url_env: str | None = None
    """The variable that holds that URL. It wins over `url`."""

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
    """The URL of the Vault server."""
    token_env: str = VaultPlace.token_env
    """The variable that holds the Vault token."""
    kv: str = VaultPlace.kv
    """The mount of a KV version 2 engine."""
    transit: str = VaultPlace.transit
    """The mount of a Transit engine."""
    namespace: str | None = Field(default=None, pattern=r"^[!-~]*$")
    """The Vault namespace. An empty text is the root namespace. Default: `VAULT_NAMESPACE`."""
    ca_file: CaFile | None = None
    """A PEM file of the authority that signed the server's certificate. Default: `VAULT_CACERT`, or else the public
    authorities."""

    @model_validator(mode="after")
    def _check_tls(self) -> Self:
        _require_https(self.url, self.ca_file)
        return self


class JournalTable(_Table):
    """[journal]: where a second copy of the journal is kept."""

    mirror: Path | None = None
    """A folder that exists, best on another disk. No write is acknowledged until it is there too."""


class SweepTable(_Table):
    """[sweep]: how often a server sweeps, and how far the clock may jump unconfirmed."""

    every: Interval = 60
    """How often `sourcekeep serve` destroys the keys of what has expired."""
    clock_tolerance: Duration | None = None
    """A larger jump of the system clock must be confirmed. Default: 1 minute, or 3 days across a reboot."""


class AdoptionTable(_Table):
    """[adoption]: how often a server reads the adopted stores."""

    read_every: Interval = 3600
    """How often `sourcekeep serve` reads each adopted store, and so renews its copy."""


class KeysTable(_Table):
    """[keys]: the backup of the keys that Sourcekeep keeps up to date."""

    backup_file: PathOrUrlText | None = None
    """A path or an `s3://` URL. `sourcekeep serve` and every deletion replace it, under `SOURCEKEEP_PASSPHRASE`."""
    backup_every: Interval = 3600
    """How often `sourcekeep serve` renews that backup."""


class BackupTable(_Table):
    """[backup]: where and how often a server backs up the ledger, and how many of those backups it keeps."""

    folder: PathOrUrlText
    """A folder that exists and holds no keys, or an `s3://` URL."""
    every: Interval = _DAY
    """How often a backup is made."""
    keep: int = Field(default=7, ge=1)
    """How many of these backups are kept. Older ones are deleted."""
    rehearse_every: Interval | None = None
    """How often the backups are restored into scratch, as a test. It needs `keys.backup_file`. Default: never."""
    rehearse_sample: int = Field(default=10, ge=0)
    """How many histories a rehearsal rebuilds in each store. With 0, it drills nothing."""


class LimitsTable(_Table):
    """[limits]: the largest event and request, and the rate of each token."""

    max_event_bytes: int = Field(default=32 << 20, ge=1024)
    """The size of the largest event that is recorded."""
    max_request_bytes: int = Field(default=64 << 20, ge=1024)
    """The size of the largest body that the HTTP API takes."""
    requests_per_second: float = Field(default=500, gt=0)
    """How many requests each token may make in a second."""


class ErasureRequestsTable(_Table):
    """[erasure_requests]: how soon after it is filed a request must be decided."""

    due_within: Interval = 30 * _DAY
    """How long after it is filed a request falls due."""


class AlertsTable(_Table):
    """[alerts]: how often a server looks for trouble, and how early it warns of an expiry."""

    every: Interval = 10
    """How often `sourcekeep serve` looks for trouble."""
    expiry_warning: Duration = 7 * _DAY
    """How long before a store's source expires it is warned of."""
    max_backup_age: Duration = 7 * _DAY
    """The age at which a backup that was made by hand is overdue. With "forever", none is expected."""


class Webhook(_Table):
    """[[webhooks]]: one receiver of alerts, and the secret that signs them."""

    url: Url
    """The URL to which alerts are posted."""
    secret_env: str
    """The variable that holds the signing secret, in base64, with or without `whsec_` before it."""


class TemporalTable(_Table):
    """[temporal]: the Temporal server through which jobs reach workers."""

    address: Address
    """The server's host and port, such as `127.0.0.1:7233`."""
    namespace: str = Field(default="default", min_length=1)
    """The Temporal namespace."""
    task_queue: Slug | None = None
    """The queue from which workers take jobs. Default: `sourcekeep-LEDGER_ID`."""
    tls: bool | None = None
    """Whether to connect with TLS. Default: `true` with `api_key_env` or `ca_file`, and otherwise `false`."""
    api_key_env: str | None = None
    """The variable that holds the API key."""
    ca_file: CaFile | None = None
    """A PEM file of the authority that signed the server's certificate. Default: the system's authorities."""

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

    format: Literal["json", "text"] | None = None
    """How each line is written. Default: text on a terminal, and JSON elsewhere."""
    level: Literal["debug", "info", "warning", "error"] = "info"
    """The least grave lines that are written. From "warning" up, the line for each request is left out."""


class Settings(_Table):
    """The whole file. An empty one is valid."""

    retention: dict[str, Retention] = {}
    """A class of histories: how long they are kept, and which models may read them. Two classes are built in:
    `standard` keeps them for 365 days, and `none` keeps nothing."""
    models: dict[str, ModelSpec] = {}
    """A model that stores can name. A table with a built-in model's name and no `backend` adjusts that model."""
    pipelines: dict[Slug, PipelineSpec] = {}
    """Your own code that builds memory, for `store add --pipeline` and `store adopt --pipeline`."""
    sinks: dict[Slug, SinkSpec] = {}
    """A place outside the ledger that `store publish` and `store restore` write to, in plain text."""
    adoptable: dict[Slug, Location] = {}
    """A place that `store adopt` may name, also over HTTP."""
    stores: Annotated[dict[Slug, StoreTable], AfterValidator(refuse_repeats)] = {}
    """A store that `sourcekeep apply` adds, and keeps as it is declared here. The table also takes every option of
    [store add](commands.md#store-add), with underscores, such as `drill_every = "1d"`."""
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
    erasure_requests: ErasureRequestsTable = ErasureRequestsTable()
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
