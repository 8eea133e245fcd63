"""Check a change to a store's options, and apply it."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from sourcekeep.errors import UsageError
from sourcekeep.ledger.base.validation import describe
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import StoreRow
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.repair.models.specs import EXTRACTIVE
from sourcekeep.repair.stores import recipes, runs, stores
from sourcekeep.repair.stores.options import StoreOptions
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store

# As a user gave them, and not yet checked: fields of StoreOptions, and `subject`. None stands for the default.
GivenOptions = Mapping[str, Any]

NO_EMBEDDER = "none"
_KINDS_THAT_TAKE = {
    "writer": ("notes", "kg"),
    "pipeline": ("notes", "kg"),
    "schema": ("kg",),
    "max_bytes": ("notes",),
}


def apply_options(runtime: Runtime, tx: Transaction, row: StoreRow, changes: GivenOptions) -> Store:
    """Change a store's options, save its row, and return it. Raise UsageError if they are not valid."""
    runs.cap_freshness(tx, stores.from_row(runtime, row))
    store = with_options(runtime, row, changes)
    row.options = store.options.stored()
    guarded.save(tx, row)
    return store


def with_options(runtime: Runtime, row: StoreRow, changes: GivenOptions) -> Store:
    """Return the store as it would be with these changes. Raise UsageError if they are not valid.

    Nothing is saved, but a new `subject` is set on the row that is given.
    """
    changes = dict(changes)
    if "subject" in changes:
        row.subject = _subject_hash(runtime, row.tenant, changes.pop("subject"))
    _check_applicable(row, changes)
    options = _changed_options(row, _with_implied(runtime, row, changes))
    store = Store(runtime, row, options)
    _check_against_settings(store)
    if changes.get("pipeline"):
        recipes.recipe(store)  # raises if its code cannot be found
    return store


def with_defaults(options: GivenOptions) -> GivenOptions:
    """Return the changes that turn a row with no options into a new store with these."""
    default_models = dict.fromkeys(["writer", "embedder"])  # None stands for the default.
    if options.get("pipeline"):
        default_models = {}

    given = {option: value for option, value in options.items() if value is not None}
    return {**default_models, "default_gates": True, **given}


def _subject_hash(runtime: Runtime, tenant: str, given: str | None) -> bytes:
    subject = Selector(given).subject
    if subject is None:
        return b""
    return runtime.ledger.keys.subject(tenant, subject)


def _check_applicable(row: StoreRow, changes: GivenOptions) -> None:
    for option, kinds in _KINDS_THAT_TAKE.items():
        if changes.get(option) is not None and row.kind not in kinds:
            flag = option.replace("_", "-")
            raise UsageError(f"A store of kind {row.kind} takes no --{flag}.")
    if changes.get("min_fidelity") is not None and not row.adopted:
        raise UsageError("Only an adopted store has items of its own to compare, so this one takes no --min-fidelity.")
    if changes.get("keep_copy") and not row.adopted:
        raise UsageError("Only an adopted store has items of its own to copy, so this one takes no --keep-copy.")
    if changes.get("writer") and changes.get("pipeline"):
        raise UsageError("A pipeline takes the writer's place, so give only one of them.")

    has_pipeline = changes.get("pipeline", row.options.get("pipeline")) and not changes.get("writer")
    if has_pipeline and changes.get("embedder") not in (None, NO_EMBEDDER):
        raise UsageError("A pipeline's items are searched by keyword, so its store takes no --embedder.")
    if row.kind == "embeddings" and changes.get("embedder") == NO_EMBEDDER:
        raise UsageError("An index cannot do without an embedder.")


def _with_implied(runtime: Runtime, row: StoreRow, given: GivenOptions) -> dict[str, Any]:
    """Add what the changes imply: one schedule or recipe replaces another, and an unset model is the default one."""
    changes = dict(given)
    if changes.get("drill_every"):
        changes.setdefault("drill_cron", None)
    if changes.get("drill_cron"):
        changes.setdefault("drill_every", None)

    if changes.get("writer"):
        changes.setdefault("pipeline", None)
    if "pipeline" in changes and not changes["pipeline"] and row.kind in _KINDS_THAT_TAKE["writer"]:
        changes.setdefault("writer", row.options.get("writer"))

    if "writer" in changes and changes["writer"] is None and row.kind in _KINDS_THAT_TAKE["writer"]:
        changes["writer"] = runtime.writer
    if "embedder" in changes:
        changes["embedder"] = _choose_embedder(runtime, row.kind, changes["embedder"])
    return changes


def _choose_embedder(runtime: Runtime, kind: str, given: str | None) -> str | None:
    """Return the embedder that is meant, or None if notes or a graph are to have no vectors."""
    if kind == "embeddings":
        return runtime.embedder if given is None else given
    if given is None:
        return runtime.embedder if runtime.hybrid_search else None
    return None if given == NO_EMBEDDER else given


def _changed_options(row: StoreRow, changes: GivenOptions) -> StoreOptions:
    try:
        return StoreOptions.from_stored(row.options).with_changes(changes)
    except ValidationError as error:
        raise UsageError(f"The store's options are not valid. {describe(error)}.") from None


def _check_against_settings(store: Store) -> None:
    options = store.options
    if options.retention is not None:
        store.runtime.ledger.config.retention(options.retention)  # raises for an unknown class
    if options.reader == EXTRACTIVE or (options.min_answers and not options.reader):
        raise UsageError("Answers are given by a reader, which must be a model.", "pass --reader MODEL")
    store.unpriced()  # raises for a model that is unknown or unsuitable
    store.check_price()
