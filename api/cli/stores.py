"""Commands: store add, set, list, show, items, graph, probes, schema, rollback and remove."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from sourcekeep.api.cli import inputs
from sourcekeep.api.cli.invocation import DryRun, Invocation, StoreName, Subject, app, command, group, optional, warn
from sourcekeep.api.presenters import rendering
from sourcekeep.errors import BadInput, UsageError

if TYPE_CHECKING:
    from sourcekeep.repair.quality.probes import Probe

store = group(app, "store", "Add, change and read stores of derived memory.")
_OPTIONS: dict[str, tuple[Any, str]] = {
    "writer": (str, "The model that writes notes or facts. Default: extractive."),
    "embedder": (str, "The model that embeds. Default: minilm."),
    "schema": (Path, "A graph's schema, in TOML or JSON. See: store schema."),
    "subject": (str, "Scope: only this subject. Default: the whole tenant."),
    "retention": (str, "Scope: only histories of this class."),
    "max_tokens": (int, "For one repair or drill."),
    "max_usd": (float, "For one repair or drill."),
    "max_seconds": (float, "For one repair or drill."),
    "max_bytes": (int, "Of one subject's notes. Default: 131072."),
    "drill_every": (str, "A duration, such as 1d."),
    "drill_cron": (str, "Five fields, in UTC."),
    "drill_sample": (int, "Scheduled drills rebuild only this many histories."),
    "refresh_every": (str, "Repair this often, if anything has changed."),
    "accept": (str, "Losses by policy that repairs accept without asking, such as expired,erased."),
    "reader": (str, "The model that answers probes in drills."),
    "min_coverage": (float, "Gate: the share of probes whose answer is in the store."),
    "min_retrieval": (float, "Gate: the share whose answer is in the top 10 hits."),
    "min_answers": (float, "Gate: the share that the reader answers."),
    "min_fidelity": (float, "Gate: the share of an adopted store's items that a rebuild gives back. Default: 0.7."),
    "max_latency_ms": (float, "Gate: the 95th percentile of ranking one probe."),
}
with_options = optional(_OPTIONS)


def given_options(options: dict[str, Any]) -> dict[str, Any]:
    from sourcekeep.repair.builders.kg_schema import read_schema_file

    given = {name: value for name, value in options.items() if value is not None}
    if "schema" in given:
        given["schema"] = read_schema_file(inputs.existing(given["schema"]))
    if "accept" in given:
        given["accept"] = given["accept"].replace(",", " ").split()
    return given


def read_probes(file: Path) -> "list[tuple[str, Probe]]":
    from sourcekeep.repair.quality.probes import Probe

    found = []
    for where, record in inputs.records(file, "subject", "question", "answer"):
        try:
            found.append((where, Probe.of(record)))
        except ValueError as error:
            raise BadInput(f"{where}: {error}.") from None
    return found


@command(store, "add", "store add notes --kind notes --max-usd 2 --drill-every 1d")
@with_options
def add(
    call: Invocation,
    name: StoreName,
    kind: Annotated[Literal["notes", "kg", "embeddings"], typer.Option()],
    **options: Any,
) -> None:
    """Declare a store. It is built by `repair`."""
    from sourcekeep.api.operations import stores

    call.reply(stores.add_store(call.as_owner, name, kind, given_options(options)), rendering.store)


@command(store, "set", "store set notes --max-seconds 600 --unset drill-every")
@with_options
def change(
    call: Invocation,
    name: StoreName,
    unset: Annotated[
        list[str] | None, typer.Option(metavar="OPTION", help="Put an option back to its default.")
    ] = None,
    **options: Any,
) -> None:
    """Change a store's options."""
    from sourcekeep.api.operations import stores

    changes = dict.fromkeys(each.lstrip("-").replace("-", "_") for each in unset or ()) | given_options(options)
    if not changes:
        raise UsageError("No option is given.", "sourcekeep store set --help")
    call.reply(stores.change_store(call.as_owner, name, changes), rendering.store)


@command(store, "list", "store list")
def list_stores(call: Invocation) -> None:
    """List the stores."""
    from sourcekeep.api.operations import stores

    found = stores.list_stores(call.as_owner)
    rows = [(s.name, s.kind, s.writer, s.generation, s.last_drill and s.last_drill.at, s.next_drill) for s in found]
    empty = "There are no stores. Add one with: sourcekeep store add NAME --kind notes"
    call.reply(
        {"stores": found},
        rendering.table(["STORE", "KIND", "MODEL", "GENERATION", "LAST DRILL", "NEXT DRILL"], rows, empty),
    )


@command(store, "show", "store show notes")
def show(call: Invocation, name: StoreName) -> None:
    """Show a store's options and generations."""
    from sourcekeep.api.operations import stores

    call.reply(stores.show_store(call.as_owner, name), rendering.store)


@command(store, "items", "store items notes --subject alice")
def items(
    call: Invocation,
    name: StoreName,
    subject: Subject = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Also the notes that do not fit under --max-bytes.")
    ] = False,
) -> None:
    """Print what a reader would get, with each item's sources."""
    from sourcekeep.api.operations import recall

    page = recall.list_items(call.as_owner, name, subject, everything=everything)
    if page.did_not_fit.items:
        left_out = rendering.count(page.did_not_fit.items, "note")
        warn(f"The store's size cap leaves out {left_out}. --all lists every one.")
    if page.adopted:
        warn(f"{name} is adopted. These are the items built here; for its own: sourcekeep store links {name}")
    if page.damaged:
        warn(f"WARNING: {rendering.count(page.damaged, 'item')} did not open.\n  Next: sourcekeep repair {name}")
    call.reply(page, rendering.items)


@command(store, "graph", "store graph facts QX-7F3K --hops 2")
def graph(
    call: Invocation,
    name: StoreName,
    entity: Annotated[str, typer.Argument(help="A name, an alias or a value.")],
    subject: Subject = None,
    hops: Annotated[int, typer.Option(min=1, max=8)] = 2,
) -> None:
    """Print the facts within some hops of an entity."""
    from sourcekeep.api.operations import recall

    found = recall.look_up(call.as_owner, name, entity, subject, hops)
    call.reply(
        {"items": found},
        "\n".join(f"{each.hops}  {rendering.item(each)}" for each in found) or "No fact names that entity.",
    )


@command(store, "probes", "store probes notes probes.jsonl")
def add_probes(
    call: Invocation,
    name: StoreName,
    file: Annotated[Path, typer.Argument(help="JSON Lines of subject, question, answer and perhaps sources.")],
    replace: Annotated[bool, typer.Option("--replace", help="Drop the probes that the store has.")] = False,
) -> None:
    """Add your own probes to a store's drills. They are sealed, and go with their evidence."""
    from sourcekeep.api.operations import probes

    report = probes.add_probes(call.as_owner, name, read_probes(file), replace=replace)
    for line in rendering.skips(report.skipped):
        warn(line)
    call.reply(report, f"Added {rendering.count(report.added, 'probe')}.", 1 if report.skipped else 0)


@command(store, "schema", "store schema > my-schema.toml")
def schema(call: Invocation) -> None:
    """Print the default schema of a knowledge graph, to start your own from."""
    from sourcekeep.repair.builders.kg_schema import default_schema, default_schema_text

    call.reply(default_schema().model_dump(), default_schema_text())


@command(store, "rollback", "store rollback index")
def rollback(call: Invocation, name: StoreName, dry_run: DryRun = False) -> None:
    """Go back to the previous generation and its model. Nothing that was erased or dropped returns."""
    from sourcekeep.api.operations import rebuilding

    call.reply(rebuilding.roll_back(call.as_owner, name, dry_run=dry_run), rendering.rollback)


@command(store, "remove", "store remove notes")
def remove(
    call: Invocation,
    name: StoreName,
    drop_orphans: Annotated[
        bool, typer.Option("--drop-orphans", help="Even if it holds items that have no source left.")
    ] = False,
) -> None:
    """Remove a store and all its items. The source stays."""
    from sourcekeep.api.operations import stores

    stores.remove_store(call.as_owner, name, drop_orphans=drop_orphans)
    call.reply({"removed": name}, f"Removed {name}. Its source is untouched.")
