"""Find a store, and resolve what its options leave to the settings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from sqlmodel import col

from sourcekeep.errors import NotFound, UsageError
from sourcekeep.ledger.access import audit
from sourcekeep.ledger.access.audited_reads import read_content
from sourcekeep.ledger.base.suggestions import name_tenant
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import StoreRow
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.gaps import UNKNOWN_SUBJECT
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.builders.kg_schema import Schema, default_schema
from sourcekeep.repair.models.specs import ModelSpec, Use
from sourcekeep.repair.pipelines.specs import PipelineSpec
from sourcekeep.repair.stores.options import StoreOptions
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import Limits

DEFAULT_MAX_BYTES = 128 << 10
DEFAULT_MIN_FIDELITY = 0.7
_DEFAULT_THRESHOLD = 0.5  # of a default gate
_EVERY_SUBJECT = b""  # in the row of a store whose scope is not one subject
_NAMES_SUGGESTED = 20
_LONGEST_AUDITED_NAME = 64
Result = TypeVar("Result")


class ModelInUse(NamedTuple):
    """A model, and the job that it does for a store."""

    spec: ModelSpec
    use: Use


@dataclass(frozen=True)
class Store:
    """A store's row as one transaction read it, with its options parsed and the settings that fill their gaps."""

    runtime: Runtime
    row: StoreRow
    options: StoreOptions

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def kind(self) -> str:
        return self.row.kind

    @property
    def use(self) -> Use:
        """The job of the model that builds the store, which is also the name of the option that chooses it."""
        if self.kind == "embeddings":
            return "embedder"
        return "writer"

    @property
    def model_name(self) -> str:
        """The name of the model or the pipeline that builds the store."""
        if self.kind == "embeddings":
            return str(self.options.embedder)
        return str(self.options.pipeline or self.options.writer)

    @property
    def pipeline(self) -> PipelineSpec | None:
        """The settings of the pipeline that builds the store, if one does. Raises if it has left the settings."""
        if not self.options.pipeline:
            return None
        return self.runtime.pipeline(self.options.pipeline)

    @property
    def spec(self) -> ModelSpec:
        """The settings of the model that builds a store with no pipeline. Raises if it has left the settings."""
        return self.runtime.model(self.model_name, self.use)

    @property
    def embeds_items(self) -> bool:
        """Whether its notes or facts are to have vectors. A pipeline's get none, nor do any that may take no tokens."""
        if self.kind == "embeddings" or self.options.pipeline:
            return False
        return bool(self.options.embedder and self.limits.max_tokens)

    @property
    def item_embedder(self) -> ModelSpec | None:
        """The settings of the model that embeds notes or facts, if one does. Raises if it has left the settings."""
        if not self.embeds_items:
            return None
        return self.runtime.model(str(self.options.embedder), "embedder")

    @property
    def embedder(self) -> ModelSpec | None:
        """The settings of the model that makes the store's vectors, whatever its kind, if it has any."""
        if self.kind == "embeddings":
            return self.spec
        return self.item_embedder

    @property
    def makers(self) -> list[ModelSpec]:
        """The models that a build shows the source to. Raises if one has left the settings."""
        if pipeline := self.pipeline:
            return self.runtime.models_of(pipeline)
        return [self.spec]

    @property
    def known_makers(self) -> list[ModelSpec]:
        """As `makers`, but empty if one has left the settings."""
        try:
            return self.makers
        except (NotFound, UsageError):
            return []

    @property
    def lead_model(self) -> str:
        """The name of the model whose answers a generation is known by. For a pipeline, that is its first writer."""
        writers = (spec.name for spec in self.known_makers if spec.can_be(self.use))
        return next(writers, self.model_name)

    @property
    def reader(self) -> ModelSpec | None:
        """The settings of the model that answers from the store, if it has one."""
        if not self.options.reader:
            return None
        return self.runtime.model(self.options.reader, "writer")

    @property
    def schema(self) -> Schema:
        """The kinds of fact that a knowledge graph may hold."""
        return self.options.kg_schema or default_schema()

    @property
    def max_bytes(self) -> int:
        """The size cap on each subject's notes."""
        return self.options.max_bytes or DEFAULT_MAX_BYTES

    @property
    def min_fidelity(self) -> float:
        """The proportion of an adopted store's own items that a rebuild must give back."""
        if self.options.min_fidelity is None:
            return DEFAULT_MIN_FIDELITY
        return self.options.min_fidelity

    @property
    def default_gates(self) -> dict[str, float]:
        """The thresholds of the default gates in force, by name. Only its user knows what a pipeline should keep."""
        if not self.options.default_gates or self.options.pipeline:
            return {}
        if self.kind == "kg":
            return {"yield": _DEFAULT_THRESHOLD}
        if self.options.min_coverage is None:
            return {"coverage": _DEFAULT_THRESHOLD}
        return {}

    @property
    def limits(self) -> Limits:
        """The most that one drill or repair may spend."""
        declared = self.options.model_dump(include={"max_tokens", "max_usd", "max_seconds"}, exclude_none=True)
        return replace(self.runtime.limits, **declared)

    def models(self) -> list[ModelInUse]:
        """Return the models that build the store, and then its reader if it has one."""
        if self.options.pipeline:
            # Only a call shows what a model is used for, and the meter then asks for the price of its output too.
            models = [ModelInUse(spec, spec.use or "embedder") for spec in self.makers]
        else:
            models = [ModelInUse(self.spec, self.use)]

        if embedder := self.item_embedder:
            models.append(ModelInUse(embedder, "embedder"))
        if reader := self.reader:
            models.append(ModelInUse(reader, "writer"))
        return models

    def unpriced(self) -> list[str]:
        """Return the names of the store's models whose price is unknown."""
        return [spec.name for spec, use in self.models() if not spec.priced(use)]

    def check_price(self) -> None:
        """Raise if the store's or the month's limit on cost cannot be kept, because a model's price is unknown."""
        if self.limits.max_usd is None and self.runtime.caps.usd is None:
            return
        for spec, use in self.models():
            spec.require_price(use)

    def command(self, verb: str, *flags: str, name: str | None = None) -> str:
        """Return a command line to suggest to the user. It acts on this store, or else on `name` in the same tenant."""
        words = ["sourcekeep", verb, name or self.name, *flags]
        return name_tenant(" ".join(words), self.row.tenant)

    def segments(self, tx: Transaction, subject: bytes | None = None) -> list[Segment]:
        """Load the segments in the store's scope: all of them, or those of the subject with this keyed hash."""
        if subject and not self.covers_subject(subject):
            return []
        return segments.in_scope(tx, self.row.tenant, subject or self.row.subject, retention=self.options.retention)

    def covers_subject(self, subject: bytes) -> bool:
        """Return whether the subject with this keyed hash is in the store's scope."""
        return self.row.subject in (_EVERY_SUBJECT, subject)

    def covers_segment(self, segment: Segment) -> bool:
        """Return whether a segment is in the store's scope. One whose subject is unknown may be in any."""
        return (
            segment.tenant == self.row.tenant
            and (self.covers_subject(segment.subject) or segment.subject == UNKNOWN_SUBJECT)
            and self.options.retention in (None, segment.retention)
        )


def find(runtime: Runtime, tx: Transaction, tenant: str, name: str) -> Store:
    """Return a tenant's store by its name, or raise NotFound."""
    return from_row(runtime, find_row(tx, tenant, name))


def from_row(runtime: Runtime, row: StoreRow) -> Store:
    """Return the store that a row describes."""
    return Store(runtime, row, StoreOptions.from_stored(row.options))


def find_row(tx: Transaction, tenant: str, name: str) -> StoreRow:
    """Return the row of a tenant's store, or raise NotFound with the names of some that exist."""
    row = row_if_exists(tx, tenant, name)
    if row is not None:
        return row

    message = f"There is no store '{name}'."
    # A store for one subject may be named after them, and the caller may not be allowed to list stores.
    is_shared = StoreRow.subject == _EVERY_SUBJECT
    shared = guarded.rows(
        tx, StoreRow, StoreRow.tenant == tenant, is_shared, order=StoreRow.name, limit=_NAMES_SUGGESTED
    )
    if shared:
        suggestions = ", ".join(other.name for other in shared)
        message += f" The stores include: {suggestions}."
    raise NotFound(message, "sourcekeep store add NAME --kind notes|kg|embeddings")


def row_if_exists(tx: Transaction, tenant: str, name: str) -> StoreRow | None:
    """Return the row of a tenant's store, or None if it has none of that name."""
    return guarded.first(tx, StoreRow, StoreRow.tenant == tenant, StoreRow.name == name)


def reload_row(tx: Transaction, store: Store) -> StoreRow:
    """Return the current row of a store that an earlier transaction found. Raise NotFound if it was removed."""
    row = guarded.first(tx, StoreRow, StoreRow.id == store.row.id)
    if row is None:
        raise NotFound(f"The store '{store.name}' was removed meanwhile.")
    return row


def list_stores(runtime: Runtime, tx: Transaction, tenant: str) -> list[Store]:
    """Return a tenant's stores, in the order of their names."""
    return [from_row(runtime, row) for row in _list_rows(tx, tenant)]


def list_names(tx: Transaction, tenant: str) -> list[str]:
    """Return the names of a tenant's stores, in order."""
    return [row.name for row in _list_rows(tx, tenant)]


def read_items(
    runtime: Runtime,
    permit: Permit,
    name: str,
    subject: str | None,
    read: Callable[[Transaction], Result],
    **details: Any,
) -> Result:
    """Record a read of one store in the audit trail, with `details`, and then run it as `read_content` does.

    A read that names no subject is recorded as reaching the whole of the store's scope.
    """

    def subjects_in_scope(tx: Transaction) -> list[str]:
        row = row_if_exists(tx, permit.tenant, name)
        if row is None:
            return []
        return [row.subject.hex() or audit.EVERYONE]

    reached = None if subject else subjects_in_scope
    audited_name = name[:_LONGEST_AUDITED_NAME]
    return read_content(runtime.ledger, permit, subject, read, reached=reached, store=audited_name, **details)


def _list_rows(tx: Transaction, tenant: str) -> list[StoreRow]:
    return guarded.rows(tx, StoreRow, StoreRow.tenant == tenant, order=col(StoreRow.name))
