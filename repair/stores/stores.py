"""Find a store, and resolve what its options leave to the settings."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from sqlmodel import col

from sourcekeep.errors import NotFound, UsageError
from sourcekeep.ledger.access import audit
from sourcekeep.ledger.access.audited_reads import read_content
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import StoreRow
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.repair.builders.kg_schema import Schema, default_schema
from sourcekeep.repair.models.specs import ModelSpec, Use
from sourcekeep.repair.stores.options import StoreOptions
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import Limits

DEFAULT_MAX_BYTES = 128 << 10
DEFAULT_MIN_FIDELITY = 0.7
Result = TypeVar("Result")


@dataclass(frozen=True)
class Store:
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
        return "embedder" if self.kind == "embeddings" else "writer"

    @property
    def model_name(self) -> str:
        return str(self.options.embedder if self.kind == "embeddings" else self.options.writer)

    @property
    def spec(self) -> ModelSpec:
        return self.runtime.model(self.model_name, self.use)

    @property
    def spec_if_known(self) -> ModelSpec | None:
        """The model may have left the settings."""
        with suppress(NotFound, UsageError):
            return self.spec
        return None

    @property
    def reader(self) -> ModelSpec | None:
        return self.runtime.model(self.options.reader, "writer") if self.options.reader else None

    @property
    def schema(self) -> Schema:
        return self.options.kg_schema or default_schema()

    @property
    def max_bytes(self) -> int:
        return self.options.max_bytes or DEFAULT_MAX_BYTES

    @property
    def min_fidelity(self) -> float:
        return DEFAULT_MIN_FIDELITY if self.options.min_fidelity is None else self.options.min_fidelity

    @property
    def limits(self) -> Limits:
        declared = self.options.model_dump(include={"max_tokens", "max_usd", "max_seconds"}, exclude_none=True)
        return replace(self.runtime.limits, **declared)

    def models(self) -> list[tuple[ModelSpec, Use]]:
        uses: list[tuple[ModelSpec | None, Use]] = [(self.spec, self.use), (self.reader, "writer")]
        return [(spec, use) for spec, use in uses if spec]

    def unpriced(self) -> list[str]:
        return [spec.name for spec, use in self.models() if not spec.priced(use)]

    def check_price(self) -> None:
        for spec, use in self.models() if self.limits.max_usd is not None else ():
            spec.require_price(use)

    def command(self, verb: str, *flags: str, name: str | None = None) -> str:
        tenant = [] if self.row.tenant == "default" else ["--tenant", self.row.tenant]
        return " ".join(["sourcekeep", verb, name or self.name, *flags, *tenant])

    def segments(self, tx: Transaction, subject: bytes | None = None) -> list[Segment]:
        """Those in scope."""
        if subject and self.row.subject not in (b"", subject):
            return []
        return segments.in_scope(tx, self.row.tenant, subject or self.row.subject, retention=self.options.retention)

    def takes_in(self, segment: Segment) -> bool:
        whose = segment.tenant == self.row.tenant and self.row.subject in (b"", segment.subject)
        return whose and self.options.retention in (None, segment.retention)


def find_row(tx: Transaction, tenant: str, name: str) -> StoreRow:
    row = guarded.first(tx, StoreRow, StoreRow.tenant == tenant, StoreRow.name == name)
    if row is None:
        # A store for one subject may be named after them, and the caller may not be allowed to list stores.
        shared = guarded.rows(
            tx, StoreRow, StoreRow.tenant == tenant, StoreRow.subject == b"", order=StoreRow.name, limit=20
        )
        known = f" The stores include: {', '.join(row.name for row in shared)}." if shared else ""
        raise NotFound(f"There is no store '{name}'.{known}", "sourcekeep store add NAME --kind notes|kg|embeddings")
    return row


def find(runtime: Runtime, tx: Transaction, tenant: str, name: str) -> Store:
    return of_row(runtime, find_row(tx, tenant, name))


def read_items(
    runtime: Runtime,
    permit: Permit,
    name: str,
    subject: str | None,
    read: Callable[[Transaction], Result],
    **details: Any,
) -> Result:
    """As reading.read_content(), for a read of one store. If it names no subject, it reaches the store's scope."""

    def scope(tx: Transaction) -> list[str]:
        row = guarded.first(tx, StoreRow, StoreRow.tenant == permit.tenant, StoreRow.name == name)
        return [row.subject.hex() or audit.EVERYONE] if row else []

    reached = None if subject else scope
    return read_content(runtime.ledger, permit, subject, read, reached=reached, store=name[:64], **details)


def find_again(tx: Transaction, store: Store) -> StoreRow:
    row = guarded.first(tx, StoreRow, StoreRow.id == store.row.id)
    if row is None:
        raise NotFound(f"The store '{store.name}' was removed meanwhile.")
    return row


def of_tenant(runtime: Runtime, tx: Transaction, tenant: str) -> list[Store]:
    return [
        of_row(runtime, row) for row in guarded.rows(tx, StoreRow, StoreRow.tenant == tenant, order=col(StoreRow.name))
    ]


def of_row(runtime: Runtime, row: StoreRow) -> Store:
    return Store(runtime, row, StoreOptions.of_stored(row.options))


def names(tx: Transaction, tenant: str) -> list[str]:
    """Return the names of a tenant's stores, in order."""
    return [row.name for row in guarded.rows(tx, StoreRow, StoreRow.tenant == tenant, order=col(StoreRow.name))]
