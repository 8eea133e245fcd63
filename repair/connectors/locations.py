"""The settings that say where an outside place is, and the one way to open it through its connector."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Literal, Self, cast
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, model_validator

from sourcekeep.errors import MissingExtra, SourcekeepError
from sourcekeep.ledger.core.sinks import Sink, Unanswered
from sourcekeep.plugins import Mode, PlaceError, Readable, Target

SinkKind = Literal["pgvector", "qdrant", "markdown", "mcp-memory"]
PlaceKind = Literal[SinkKind, "mem0-history", "vmig"]  # every kind can be adopted
KINDS_WITH_VECTORS = ("pgvector", "qdrant")

# The fields that may say where a place of each kind is. Any other kind is found by its `path`.
_ADDRESS_FIELDS = {
    "pgvector": ["url", "url_env"],
    "qdrant": ["path", "url", "url_env"],
}
_CREDENTIAL_PARAMETER = re.compile(r"\b(?:user|password)=(?:'[^']*'|[^\s&]*)")


class Location(BaseModel):
    """Where an outside place is, and which kind of connector opens it."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: PlaceKind
    tenant: str = "default"
    path: Path | None = None
    url: str | None = None
    url_env: str | None = None  # the name of an environment variable that holds the URL
    api_key_env: str | None = None
    table: str | None = Field(default=None, pattern=r"^[^.\x00]{1,63}(\.[^.\x00]{1,63})?$")
    # As a counted repeat of \w, this pattern would take a tenth of a second to compile, at every start.
    collection: str | None = Field(default=None, pattern=r"^[\w.-]+$", max_length=200)

    @model_validator(mode="after")
    def _check_address(self) -> Self:
        allowed_fields = _ADDRESS_FIELDS.get(self.kind, ["path"])
        set_fields = [name for name in ("path", "url", "url_env") if getattr(self, name)]
        if len(set_fields) == 1 and set_fields[0] in allowed_fields:
            return self
        if len(allowed_fields) == 1:
            raise ValueError(f"{self.kind} needs {allowed_fields[0]}")
        raise ValueError(f"{self.kind} needs one of {', '.join(allowed_fields)}")

    @model_validator(mode="after")
    def _check_table_and_collection(self) -> Self:
        needs_table = self.kind == "pgvector"
        has_stray_collection = bool(self.collection) and self.kind != "qdrant"
        if bool(self.table) != needs_table or has_stray_collection:
            raise ValueError("pgvector alone has a table, and needs one; qdrant alone has a collection")
        return self

    @property
    def file(self) -> Path:
        """The path, for a kind of place that always has one."""
        assert self.path is not None
        return self.path

    @property
    def address(self) -> str:
        """The URL, from the settings or the environment, or "" if there is none. It may hold a password."""
        if self.url_env:
            return os.environ.get(self.url_env, "")
        return self.url or ""

    @property
    def place(self) -> str:
        """A text that identifies the place. It holds no credentials, so it stays the same when a password changes."""
        address = _without_credentials(self.address)
        container = self.table or self.collection or ""
        return f"{self.path or address} {container}".strip()

    def within(self, home: Path) -> Self:
        """Return this location with a relative path taken from `home`, and with `~` expanded."""
        if self.path is None:
            return self
        return self.model_copy(update={"path": home / self.path.expanduser()})

    @contextmanager
    def open(self, mode: Mode, called: str) -> Iterator[Readable]:
        """Open the place through its connector. `called` begins each message about it, as in "The sink 'notes'".

        A failure, also within the block, is raised as Unanswered unless it is one of our own errors already.
        """
        if self.url_env and not self.address:
            raise Unanswered(f"{called} has no address.", f"set the variable {self.url_env}")
        module_name = self.kind.replace("-", "_")
        try:
            connector = import_module(f"{__package__}.{module_name}")
            with connector.connect(self, mode) as opened:
                yield opened
        except ImportError:
            raise MissingExtra(called, self.kind) from None
        except PlaceError as error:
            raise Unanswered(f"{called} {error}.", error.next_step) from None
        except SourcekeepError:
            raise
        except Exception as error:
            message = f"{called} failed ({_safe_cause(error)})."
            raise Unanswered(message, "check that it is there and running") from error


class SinkSpec(Location):
    """A place that we publish to, as a `[sinks.NAME]` table of the settings declares it."""

    kind: SinkKind
    classes: tuple[str, ...] = ()  # the retention classes that it may hold
    embedder: str | None = None  # for notes and facts; an index brings its own vectors
    follow: bool = False

    @model_validator(mode="after")
    def _check_sink(self) -> Self:
        if self.kind == "qdrant" and not self.collection:
            raise ValueError("qdrant needs a collection")
        if self.embedder and self.kind not in KINDS_WITH_VECTORS:
            raise ValueError(f"{self.kind} holds no vectors, so it takes no embedder")
        return self

    def target(self, name: str, mode: Mode) -> AbstractContextManager[Target]:
        """Open the sink to publish to it or to purge it. `name` is its name in the settings."""
        opened = self.open(mode, f"The sink '{name}'")
        return cast(AbstractContextManager[Target], opened)  # the connector of every SinkKind opens a Target

    def sink(self, name: str) -> Sink:
        """Return the sink as the ledger needs it for deletions."""
        return Sink(
            name=name,
            kind=self.kind,
            place=self.place,
            tenant=self.tenant,
            classes=self.classes,
            open=lambda: self.target(name, "purge"),
        )


def _without_credentials(address: str) -> str:
    address = _CREDENTIAL_PARAMETER.sub("", address)
    if "://" not in address:
        return address
    user_and_password, _, _ = urlsplit(address).netloc.rpartition("@")
    return address.replace(f"{user_and_password}@", "", 1)


def _safe_cause(error: Exception) -> str:
    """Name an error without its message, in which a library may quote a row. The system's own words are safe."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return type(error).__name__
