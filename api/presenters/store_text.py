"""Stores as they were declared, and as they are exported and imported."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from sourcekeep.api.presenters import cost_text, verdict_text
from sourcekeep.api.presenters.layout import block, count, setting, table
from sourcekeep.results import Generation, ProbesAdded, Status, Store, Tag

if TYPE_CHECKING:
    from sourcekeep.repair.portable.exporting import ExportReport
    from sourcekeep.repair.portable.importing import HonouredToken, ImportReport

# The headline names the model, and a schema is too long.
_UNLISTED_OPTIONS = ("writer", "embedder", "pipeline", "schema")
_NO_STORES = "There are no stores. Add one with: sourcekeep store add NAME --kind notes"
_TENANTS_NAMED = 10


def description(store: Store) -> str:
    """Describe a store: its scope, limits, options, generations and drills."""
    headline = f"{store.name}: {store.kind} by {store.writer}, for {scope(store)}"

    lines = verdict_text.adoption(store.adopted)
    lines += verdict_text.copy(store.copy)
    lines.append(f"Limits: {cost_text.limits(store.limits)}.")
    options = [setting(name, value) for name, value in store.options.items() if name not in _UNLISTED_OPTIONS]
    if store.kind != "embeddings" and "embedder" in store.options:
        options.append(f"embedder {store.options['embedder']}")
    if options:
        lines.append(f"Options: {', '.join(options)}.")
    lines += [f"Default gate: {name} {threshold:g}." for name, threshold in store.default_gates.items()]
    lines += [_generation(generation) for generation in store.generations if generation.has_items]
    if store.waiting:
        lines.append(
            f"Waiting to be activated: {store.waiting.id}, built {store.waiting.created} by {store.waiting.writer}"
        )
    if store.last_drill:
        outcome = "passed" if store.last_drill.passed else "failed"
        lines.append(f"Last drill: {store.last_drill.at}, {outcome}.")
    if store.next_drill:
        lines.append(f"Next drill: {store.next_drill}, if 'sourcekeep serve' is running.")
    if store.waiting:
        lines.append(f"Next: sourcekeep store diff {store.name}")
    elif store.adopted and store.adopted.fault:
        lines.append(f"Next: sourcekeep recoverable {store.name}")
    elif store.generation is None:
        command = "drill" if store.adopted else "repair"
        lines.append(f"Next: sourcekeep {command} {store.name}")
    return block(headline, *lines)


def scope(store: Store) -> str:
    """Say which histories a store is built from, such as "the whole tenant"."""
    retention = store.options.get("retention")
    if retention and store.one_subject:
        return f"one subject's histories of the retention class '{retention}'"
    if retention:
        return f"the histories of the retention class '{retention}'"
    if store.one_subject:
        return "one subject"
    return "the whole tenant"


def store_table(stores: list[Store], statuses: Mapping[str, Status]) -> str:
    """Tabulate the stores, with their verdicts and the times of their drills."""
    header = ["STORE", "VERDICT", "KIND", "MODEL", "GENERATION", "LAST DRILL", "NEXT DRILL"]
    rows = []
    for store in stores:
        status = statuses.get(store.name)
        last_drill = store.last_drill and store.last_drill.at
        rows.append((store.name, status, store.kind, store.writer, store.generation, last_drill, store.next_drill))
    return table(header, rows, _NO_STORES)


def empty_list(tenant: str, elsewhere: Mapping[str, int]) -> str:
    """Say that a tenant has no stores. `elsewhere` counts those of the other tenants."""
    if not elsewhere:
        return _NO_STORES
    return block(none_here(tenant, elsewhere), f"Next: sourcekeep store list --tenant {next(iter(elsewhere))}")


def none_here(tenant: str, elsewhere: Mapping[str, int]) -> str:
    """Say which tenants have stores, where this one has none."""
    named = [f"{name} ({stores:,})" for name, stores in list(elsewhere.items())[:_TENANTS_NAMED]]
    if len(elsewhere) > _TENANTS_NAMED:
        named.append("and more")
    total = count(sum(elsewhere.values()), "store")
    return f"The tenant '{tenant}' has no store, but the ledger has {total} in other tenants: {', '.join(named)}."


def probes_added(report: ProbesAdded) -> str:
    """Say how many probes were added, and how many that the store had got a new tag."""
    text = f"Added {count(report.added, 'probe')}."
    if report.tagged:
        text += f" Gave new tags to {count(report.tagged, 'probe')} that the store had already."
    return text


def tag_table(tags: list[Tag]) -> str:
    """Return a table with a row for each tag."""
    rows = [(tag.name, tag.id, tag.probes) for tag in tags]
    return table(["TAG", "ID", "PROBES"], rows, "No probe has a tag. See: sourcekeep store probes --help")


def exported(report: "ExportReport", files: list[Path]) -> str:
    """Say where a store's items were written, and which key verifies them."""
    lines = []
    if report.public_key:
        lines.append(f"The key to pin: {report.public_key}")
    if report.token:
        audience = report.token["audience"] or "whoever holds it"
        lines.append(f"Its capability token is for {audience}, until {report.token['expires_at']}.")
    if report.out_of_scope:
        lines.append(f"Left out, as outside the token's scope: {count(report.out_of_scope, 'item')}.")
    if report.withheld:
        lines.append(f"Left out, as imported without the permission 'export': {count(report.withheld, 'item')}.")
    lines.append("Erasure does not reach an export.")
    return block(f"Wrote {count(report.items, 'item')} to {', '.join(map(str, files))}", *lines)


def imported(report: "ImportReport") -> str:
    """Say what an imported store holds, who signed it, and what cannot be done with it."""
    headline = (
        f"Imported {count(report.items, 'item')} of {count(report.subjects, 'subject')} "
        f"into {report.store} ({report.kind}), under the retention class '{report.retention}'"
    )
    lines = []
    if report.signed:
        lines.append(f"It is signed by {report.key}.")
    else:
        lines.append("It is NOT signed; the audit trail says so.")
    lines += map(_token_terms, report.tokens)
    if report.out_of_scope:
        lines.append(f"Left out, as outside the token's scope: {count(report.out_of_scope, 'record')}.")
    if report.space:
        lines.append(f"Its vectors, from {report.space}, are kept for export and are not searched.")
    if report.without_text:
        lines.append(f"With no text to list or search: {count(report.without_text, 'item')}.")
    if report.items:
        lines.append("Imported memory has no source here, so its recovery is unavailable.")
    return block(headline, *lines)


def _token_terms(token: "HonouredToken") -> str:
    line = f"A capability token grants {', '.join(token.permissions)}."
    if token.expires_at:
        line += f" What it covers expires here by {token.expires_at}."
    return line


def _generation(generation: Generation) -> str:
    line = f"Generation {generation.number}"
    if generation.active:
        line += " (active)"
    line += f": {generation.created}, by {generation.writer}"
    if generation.answered_by:
        line += f" ({generation.answered_by})"
    if generation.space:
        line += f", in the space {generation.space}"
    if generation.rejected:
        line += ", rolled back"
    return line
