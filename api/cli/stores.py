"""Commands: store add, set, list, show, items, graph, probes, tags, schema, diff, activate, rollback and remove."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from sourcekeep.api.cli import terminal
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import DryRun, StoreName, Subject
from sourcekeep.api.cli.registry import app, command, group
from sourcekeep.api.cli.store_options import parse_store_options, with_store_options
from sourcekeep.api.presenters import history_text, item_text, rebuild_text, store_text
from sourcekeep.api.settings import record_files
from sourcekeep.errors import Denied, UsageError
from sourcekeep.results import GenerationName

_FROM_HELP = "The older one: a number, or `waiting`. Default: the active one if another waits, else the previous."
_TO_HELP = "The newer one: a number, or `waiting`. Default: the waiting one, or else the active."

store_group = group(app, "store", "Add, change and read stores of derived memory.")


@command(store_group, "add", "store add notes --kind notes --max-usd 2 --drill-every 1d")
@with_store_options
def add_store(
    call: Invocation,
    name: StoreName,
    kind: Annotated[
        Literal["notes", "kg", "embeddings"],
        typer.Option(help="What it holds: notes, a knowledge graph, or an index of vectors."),
    ],
    **flags: Any,
) -> None:
    """Declare a store. It is built by `repair`."""
    from sourcekeep.api.operations import stores

    store = stores.add_store(call.as_owner, name, kind, parse_store_options(flags))
    call.reply(store, store_text.description)


@command(store_group, "set", "store set notes --max-seconds 600 --unset drill-every")
@with_store_options
def change_store(
    call: Invocation,
    name: StoreName,
    unset: Annotated[
        list[str] | None, typer.Option(metavar="OPTION", help="Put an option back to its default.")
    ] = None,
    **flags: Any,
) -> None:
    """Change a store's options.

    One that is not given stays as it is. Its default is what a new store gets.
    """
    from sourcekeep.api.operations import stores

    unset_options = [flag.lstrip("-").replace("-", "_") for flag in unset or []]
    changes = dict.fromkeys(unset_options, None) | parse_store_options(flags)
    if not changes:
        raise UsageError("No option is given.", "sourcekeep store set --help")
    store = stores.change_store(call.as_owner, name, changes)
    call.reply(store, store_text.description)


@command(store_group, "list", "store list")
def list_stores(call: Invocation) -> None:
    """List the stores, with their verdicts."""
    from sourcekeep.api.operations import stores, verdicts

    listed = stores.list_stores(call.as_owner)
    if not listed:
        elsewhere = stores.count_by_tenant(call.service, call.purpose)
        call.reply({"stores": []}, store_text.empty_list(call.tenant, elsewhere))
        return

    statuses = {}
    with suppress(Denied):  # Policy may let this caller list stores, and not ask for their verdicts.
        statuses = {line.store: line.status for line in verdicts.recoverable_all(call.as_owner).stores}
    described = [{**vars(store), "status": statuses.get(store.name)} for store in listed]
    call.reply({"stores": described}, store_text.store_table(listed, statuses))


@command(store_group, "show", "store show notes")
def show_store(call: Invocation, name: StoreName) -> None:
    """Show a store's options and generations."""
    from sourcekeep.api.operations import stores

    store = stores.show_store(call.as_owner, name)
    call.reply(store, store_text.description)


@command(store_group, "items", "store items notes --subject alice")
def list_items(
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
    for warning in item_text.item_warnings(page, name):
        terminal.warn(warning)
    call.reply(page, item_text.items)


@command(store_group, "graph", "store graph facts QX-7F3K --hops 2")
def look_up_entity(
    call: Invocation,
    name: StoreName,
    entity: Annotated[str, typer.Argument(help="A name, an alias or a value.")],
    subject: Subject = None,
    hops: Annotated[int, typer.Option(min=1, max=8, help="How many links to follow from the entity.")] = 2,
) -> None:
    """Print the facts within some hops of an entity."""
    from sourcekeep.api.operations import recall

    facts = recall.look_up(call.as_owner, name, entity, subject, hops)
    call.reply({"items": facts}, item_text.neighbours(facts))


@command(store_group, "probes", "store probes notes probes.jsonl")
def add_probes(
    call: Invocation,
    name: StoreName,
    file: Annotated[Path, typer.Argument(help="JSON Lines of subject, question, answer and perhaps sources and tags.")],
    replace: Annotated[bool, typer.Option("--replace", help="Drop the probes that the store has.")] = False,
) -> None:
    """Add your own probes to a store's drills. They are sealed, and go with their evidence."""
    from sourcekeep.api.operations import probes

    report = probes.add_probes(call.as_owner, name, record_files.read_probes(file), replace=replace)
    for warning in history_text.skips(report.skipped):
        terminal.warn(warning)
    call.reply(report, store_text.probes_added)
    if report.skipped:
        call.exit_status = 1


@command(store_group, "tags", "store tags notes")
def list_tags(call: Invocation, name: StoreName) -> None:
    """Name the tags of a store's probes and of its migrations'. Stored and signed reports give only their ids."""
    from sourcekeep.api.operations import probes

    tags = probes.list_tags(call.as_owner, name)
    call.reply({"tags": tags}, store_text.tag_table(tags))


@command(store_group, "schema", "store schema > my-schema.toml")
def show_default_schema(call: Invocation) -> None:
    """Print the default schema of a knowledge graph, to start your own from."""
    from sourcekeep.repair.builders.kg_schema import default_schema, default_schema_text

    call.reply(default_schema().model_dump(), default_schema_text())


@command(store_group, "diff", "store diff notes --from 2 --to 3")
def compare_generations(
    call: Invocation,
    name: StoreName,
    old: Annotated[str | None, typer.Option("--from", metavar="GENERATION", help=_FROM_HELP)] = None,
    new: Annotated[str | None, typer.Option("--to", metavar="GENERATION", help=_TO_HELP)] = None,
    subject: Subject = None,
) -> None:
    """Show the items that one generation adds and removes.

    By default it compares the active generation with the waiting one, or else the previous one with the active.
    """
    from sourcekeep.api.operations import recall
    from sourcekeep.repair.operations.differences import Comparison

    asked = Comparison(_parse_generation(old), _parse_generation(new))
    compared = recall.compare_generations(call.as_owner, name, asked, subject)
    call.reply(compared, item_text.difference(compared, call.tenant))


def _parse_generation(given: str | None) -> GenerationName | None:
    if given is None:
        return None
    if given == "waiting":
        return "waiting"
    if not re.fullmatch("[0-9]{1,10}", given):
        raise UsageError("A generation is named by its number, or by the word 'waiting'.")
    return int(given)


@command(store_group, "activate", "store activate notes")
def activate(
    call: Invocation,
    name: StoreName,
    waiting_id: Annotated[
        str | None, typer.Option(metavar="ID", help="As `store diff` gave it. Refuse if another generation waits now.")
    ] = None,
) -> None:
    """Switch to the generation that `repair --no-activate` left waiting.

    It is first brought up to date, and is refused if evidence has gone meanwhile.
    """
    from sourcekeep.api.operations import rebuilding
    from sourcekeep.repair.engine.watch import Watch

    with call.progress(f"Activating {name}") as report_progress:
        report = rebuilding.activate(call.as_owner, name, waiting_id, Watch(report_progress, started=call.started))
    call.reply(report, rebuild_text.repair, report.exit_status)


@command(store_group, "rollback", "store rollback index")
def roll_back(call: Invocation, name: StoreName, dry_run: DryRun = False) -> None:
    """Go back to the previous generation and its model. Nothing that was erased or dropped returns."""
    from sourcekeep.api.operations import rebuilding

    report = rebuilding.roll_back(call.as_owner, name, dry_run=dry_run)
    call.reply(report, rebuild_text.rollback)


@command(store_group, "remove", "store remove notes")
def remove_store(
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
