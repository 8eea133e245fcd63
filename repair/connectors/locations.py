"""The settings that say where an outside place is, and the one way to open it through its connector."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self, cast

from pydantic import BaseModel, ConfigDict, Field, model_validator

from sourcekeep.errors import MissingExtra, SourcekeepError
from sourcekeep.ledger.core.sinks import Sink, Unanswered
from sourcekeep.plugins import PLUGIN_ERRORS, Connector, Mode, PlaceError, Readable, Target
from sourcekeep.repair.connectors import addresses, registry

_MEM0_KINDS = ("qdrant", "pgvector", "chroma")
_TYPE_NAMES = {str: "a text", int: "a whole number", float: "a number", bool: "true or false", Path: "a path"}
_WRITTEN_AS: dict[type, tuple[type, ...]] = {Path: (str, type(Path())), float: (float, int)}


class Location(BaseModel):
    """Where an outside place is, and which kind of connector opens it. Any further field is that connector's setting.

    A location whose plug-in is missing or broken is valid, so that it stops nothing else. It cannot be opened.
    """

    model_config = ConfigDict(extra="allow", frozen=True)

    kind: str
    """The kind of place, such as "qdrant" or "markdown". [Connectors](connectors.md) lists them."""
    tenant: str = "default"
    """The tenant that may use the place."""
    path: Path | None = None
    """The file or folder, for a place on this machine."""
    url: str | None = None
    """The URL, for a place on a server."""
    url_env: str | None = None
    """The variable that holds that URL, in place of `url`."""
    api_key_env: str | None = None
    """The variable that holds the API key of a Qdrant or Chroma server."""
    table: str | None = Field(default=None, pattern=r"^[^.\x00]{1,63}(\.[^.\x00]{1,63})?$")
    """The table, for pgvector."""
    # As a counted repeat of \w, this pattern would take a tenth of a second to compile, at every start.
    collection: str | None = Field(default=None, pattern=r"^[\w.-]+$", max_length=200)
    """The collection, for Qdrant or Chroma."""

    @model_validator(mode="after")
    def _check_against_connector(self) -> Self:
        connector = self.connector
        if connector is None:
            return self
        self._check_address(connector)
        self._check_container(connector)
        for name, value in (self.model_extra or {}).items():
            if name not in connector.settings:
                raise ValueError(f"{name}: unknown name")
            _check_setting(name, value, connector.settings[name])
        return self

    def _check_address(self, connector: Connector) -> None:
        allowed_fields: list[str] = list(connector.found_by)
        if "url" in allowed_fields:
            allowed_fields.append("url_env")
        set_fields = [name for name in ("path", "url", "url_env") if getattr(self, name)]
        if len(set_fields) == 1 and set_fields[0] in allowed_fields:
            return
        if len(allowed_fields) == 1:
            raise ValueError(f"{self.kind} needs {allowed_fields[0]}")
        raise ValueError(f"{self.kind} needs one of {', '.join(allowed_fields)}")

    def _check_container(self, connector: Connector) -> None:
        for name in ("table", "collection"):
            if getattr(self, name) and connector.container != name:
                raise ValueError(f"{self.kind} has no {name}")
        if connector.container == "table" and not self.table:
            raise ValueError(f"{self.kind} needs a table")

    @property
    def connector(self) -> Connector | None:
        """The connector of this kind, or None if there is none that loads."""
        return registry.find(self.kind)

    @property
    def holds_vectors(self) -> bool:
        """Whether the rows that are sent to this place need vectors."""
        return self.connector is not None and self.connector.vectors == "always"

    @property
    def keeps_ids(self) -> bool:
        """Whether items can be put there under their own ids."""
        return self.connector is not None and self.connector.keeps_ids

    @property
    def settings(self) -> Mapping[str, Any]:
        """Those of the connector's own settings that were given. A path is a `Path`, or None if it was left empty."""
        settings = dict(self.model_extra or {})
        declared = self.connector.settings if self.connector else {}
        for name, value in settings.items():
            if declared.get(name) is Path and isinstance(value, str):
                settings[name] = Path(value) if value else None
        return settings

    @property
    def api_key(self) -> str | None:
        """The API key, from the environment."""
        if not self.api_key_env:
            return None
        return os.environ.get(self.api_key_env)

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
        address = addresses.without_credentials(self.address)
        container = self.table or self.collection or ""
        return f"{self.path or address} {container}".strip()

    def is_same_place(self, other: "Location") -> bool:
        """Tell whether two locations name one place, however each spells it. Neither is opened.

        A collection that was left unnamed was the only one at its address, so it matches any there.
        """
        if self.kind != other.kind or _unqualified(self.table) != _unqualified(other.table):
            return False
        if self.collection and other.collection and self.collection != other.collection:
            return False
        if self.path and other.path:
            return addresses.is_same_path(self.path, other.path)
        if self.url_env and self.url_env == other.url_env:
            return True
        return addresses.is_same_url(self.address, other.address)

    def within(self, home: Path) -> Self:
        """Return this location with each relative path taken from `home`, and with `~` expanded."""
        fields = {"path": self.path, **self.settings}
        paths = {name: home / value.expanduser() for name, value in fields.items() if isinstance(value, Path)}
        return self.model_copy(update=paths)

    @contextmanager
    def open(self, mode: Mode, called: str) -> Iterator[Readable]:
        """Open the place through its connector. `called` begins each message about it, as in "The sink 'notes'".

        A failure, also within the block, is raised as Unanswered unless it is one of our own errors already.
        """
        if self.url_env and not self.address:
            raise Unanswered(f"{called} has no address.", f"set the variable {self.url_env}")
        if self.connector is None:
            raise _no_connector(self.kind, called)
        if mode == "publish" and self.path and not self.path.parent.is_dir():
            # To make it could hide a disk that is not mounted, and that still holds what was erased.
            raise Unanswered(f"{called} has no folder {self.path.parent}.", "mount it, or make it")
        try:
            with self.connector.connect(self, mode) as opened:
                yield opened
        except ImportError as error:
            if self.kind in registry.built_in_kinds():
                raise MissingExtra(called, self.kind) from None
            raise Unanswered(f"{called} needs the module {error.name}.", "install it beside the plug-in") from None
        except PlaceError as error:
            raise Unanswered(f"{called} {error}.", error.next_step) from None
        except SourcekeepError:
            raise
        except self._failures() as error:
            message = f"{called} failed ({_safe_cause(error)})."
            raise Unanswered(message, "check that it is there and running") from error

    def _failures(self) -> tuple[type[BaseException], ...]:
        """Return what to catch from the connector. A plug-in that calls sys.exit() must not end an erasure."""
        if self.kind in registry.built_in_kinds():
            return (Exception,)
        return PLUGIN_ERRORS


class SinkSpec(Location):
    """A place that we publish to, as a `[sinks.NAME]` table of the settings declares it."""

    classes: tuple[str, ...] = ()
    """The retention classes that it may hold. Default: none."""
    embedder: str | None = None
    """The embedder that the agent queries with, for notes and facts. An index brings its own vectors."""
    follow: bool = False
    """Whether `sourcekeep serve` publishes again after each repair or deletion."""

    @model_validator(mode="after")
    def _check_sink(self) -> Self:
        connector = self.connector
        if connector is None and registry.failure_of(self.kind):
            return self
        if connector is None or not connector.is_sink:
            sink_kinds = [kind for kind, known in registry.all_connectors().items() if known.is_sink]
            raise ValueError(f"kind must be one of {', '.join(sink_kinds)}")
        if connector.container == "collection" and not self.collection:
            raise ValueError(f"{self.kind} needs a collection")
        if self.embedder and connector.vectors == "never":
            raise ValueError(f"{self.kind} holds no vectors, so it takes no embedder")
        return self

    @property
    def holds_vectors(self) -> bool:
        """Whether the rows that are sent to this sink need vectors. Where they are optional, an embedder says so."""
        return super().holds_vectors or bool(self.embedder)

    @property
    def hides_expired(self) -> bool:
        """Whether this sink is written for mem0, which hides an item after its `expiration_date`."""
        return self.kind in _MEM0_KINDS and self.settings.get("layout") != "langchain"

    @property
    def is_edited_by_people(self) -> bool:
        """Whether this sink is a person's own file, which shows current values only and takes their corrections."""
        return self.kind == "markdown"

    def target(self, name: str, mode: Mode) -> AbstractContextManager[Target]:
        """Open the sink to publish to it or to purge it. `name` is its name in the settings."""
        opened = self.open(mode, f"The sink '{name}'")
        return cast(AbstractContextManager[Target], opened)  # its connector is a sink's, so it opens a Target

    def sink(self, name: str) -> Sink:
        """Return the sink as the ledger needs it for deletions."""
        return Sink(
            name=name,
            kind=self.kind,
            place=self.place,
            tenant=self.tenant,
            classes=self.classes,
            open=partial(self._open_for_purge, name),
        )

    def _open_for_purge(self, name: str, is_adopted: bool) -> AbstractContextManager[Target]:
        """Open the sink. A connector that has the setting `adopted` is told if we have never written to it."""
        spec = self
        if is_adopted and self.connector and "adopted" in self.connector.settings:
            spec = self.model_copy(update={"adopted": True})
        return spec.target(name, "purge")


def _check_setting(name: str, value: object, expected: type | tuple[str, ...]) -> None:
    """Raise ValueError unless the value of a connector's own setting is of the type that the connector declares."""
    if isinstance(expected, tuple):
        if value not in expected:
            raise ValueError(f"{name} must be one of {', '.join(expected)}")
    elif type(value) not in _WRITTEN_AS.get(expected, (expected,)):
        raise ValueError(f"{name} must be {_TYPE_NAMES.get(expected, expected.__name__)}")


def _unqualified(table: str | None) -> str:
    """Return a table's name without PostgreSQL's default schema."""
    return (table or "").removeprefix("public.")


def _no_connector(kind: str, called: str) -> Unanswered:
    failure = registry.failure_of(kind)
    if failure:
        return Unanswered(f"{called} cannot be opened. {failure}", f"mend {failure.package}")
    return Unanswered(f"{called} is of the kind '{kind}', which has no connector.", "install its plug-in")


def _safe_cause(error: BaseException) -> str:
    """Name an error without its message, in which a library may quote a row. The system's own words are safe."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return type(error).__name__
