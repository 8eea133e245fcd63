"""Where an outside store is, and how to open it."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, model_validator

from sourcekeep.errors import MissingExtra, SourcekeepError
from sourcekeep.ledger.core.sinks import Sink, Unanswered
from sourcekeep.repair.connectors.protocol import Target

SinkKind = Literal["pgvector", "qdrant", "markdown", "mcp-memory"]
Format = Literal[SinkKind, "mem0-history", "vmig"]
Mode = Literal["read", "purge", "publish"]  # only publishing creates what is missing
WITH_VECTORS = ("pgvector", "qdrant")


class Location(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Format
    tenant: str = "default"
    path: Path | None = None
    url: str | None = None
    url_env: str | None = None
    api_key_env: str | None = None
    table: str | None = Field(default=None, pattern=r"^[^.\x00]{1,63}(\.[^.\x00]{1,63})?$")
    # As a counted repeat of \w, this pattern would take a tenth of a second to compile, at every start.
    collection: str | None = Field(default=None, pattern=r"^[\w.-]+$", max_length=200)

    @model_validator(mode="after")
    def _check_place(self) -> Self:
        ways = {"pgvector": ["url", "url_env"], "qdrant": ["path", "url", "url_env"]}.get(self.kind, ["path"])
        given = [name for name in ("path", "url", "url_env") if getattr(self, name)]
        if len(given) != 1 or given[0] not in ways:
            raise ValueError(f"{self.kind} needs {'one of ' * (len(ways) > 1)}{', '.join(ways)}")
        if (self.kind == "pgvector") != bool(self.table) or (self.collection and self.kind != "qdrant"):
            raise ValueError("pgvector alone has a table, and needs one; qdrant alone has a collection")
        return self

    @property
    def file(self) -> Path:
        assert self.path is not None
        return self.path

    @property
    def address(self) -> str:
        return self.url or os.environ.get(self.url_env or "", "")

    @property
    def place(self) -> str:
        """It stays the same when a password is changed."""
        address = re.sub(r"\b(?:user|password)=(?:'[^']*'|[^\s&]*)", "", self.address)
        if "://" in address:
            address = address.replace(urlsplit(address).netloc.rpartition("@")[0] + "@", "", 1)
        return f"{self.path or address} {self.table or self.collection or ''}".strip()

    def within(self, home: Path) -> Self:
        return self.model_copy(update={"path": home / self.path.expanduser()}) if self.path else self

    @contextmanager
    def open(self, mode: Mode, called: str) -> Iterator[Any]:
        """A library's message may quote a row, so only the errors of reaching a place are passed on."""
        if self.url_env and not self.address:
            raise Unanswered(f"{called} has no address.", f"set the variable {self.url_env}")
        try:
            with import_module(f"{__package__}.{self.kind.replace('-', '_')}").connect(self, mode) as opened:
                yield opened
        except ImportError:
            raise MissingExtra(called, self.kind) from None
        except Failure as error:
            raise Unanswered(f"{called} {error}.", error.next_step) from None
        except SourcekeepError:
            raise
        except Exception as error:
            cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
            raise Unanswered(f"{called} failed ({cause}).", "check that it is there and running") from error


class Failure(Exception):
    """What is wrong with a place, as the end of a sentence about it."""

    def __init__(self, problem: str, next_step: str | None = None):
        super().__init__(problem)
        self.next_step = next_step


class SinkSpec(Location):
    kind: SinkKind
    classes: tuple[str, ...] = ()
    embedder: str | None = None  # for notes and facts; an index brings its own vectors
    follow: bool = False

    @model_validator(mode="after")
    def _check_sink(self) -> Self:
        if self.kind == "qdrant" and not self.collection:
            raise ValueError("qdrant needs a collection")
        if self.embedder and self.kind not in WITH_VECTORS:
            raise ValueError(f"{self.kind} holds no vectors, so it takes no embedder")
        return self

    def target(self, name: str, mode: Mode) -> AbstractContextManager[Target]:
        return self.open(mode, f"The sink '{name}'")

    def sink(self, name: str) -> Sink:
        return Sink(name, self.kind, self.place, self.tenant, self.classes, lambda: self.target(name, "purge"))
