"""The `migrate` commands: plan, run, cutover, rollback, close, show, list and report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sourcekeep.api.cli import outputs, tags
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.registry import app, command, group, optional
from sourcekeep.api.cli.terminal import warn
from sourcekeep.api.presenters import history_text, migration_text
from sourcekeep.api.settings.record_files import read_probes
from sourcekeep.errors import UsageError

if TYPE_CHECKING:
    from sourcekeep.repair.migration.thresholds import Thresholds

migrate = group(app, "migrate", "Test a change of models in both directions, cut over, and roll back.")
Name = Annotated[str, typer.Argument(help="The migration's name.")]
_THRESHOLD_OPTIONS: dict[str, tuple[Any, str]] = {
    "max_drop": (float, "The most that a reader's score may fall from its baseline. Default: 0.05, or five points."),
    "max_tag_drop": (float, "The same, on the probes of each tag. Default: as --max-drop."),
    "min_baseline": (float, "The floor under both baselines. Default: 0.5."),
    "min_lift": (float, "How far each baseline must be above the same reader with no memory. Default: 0.1."),
    "max_misses": (float, "The largest share of probes whose answer the new store fails to retrieve. Default: 0.3."),
    "min_coverage": (float, "The least share of probes whose answer the new store holds. Default: 0.7."),
    "min_repair_success": (float, "The least share of histories that reach 90% of their old score. Default: 0.5."),
    "max_latency_ms": (float, "The longest that a new answer may take, at the 95th percentile. Default: 60000."),
    "max_answer_usd": (float, "The most that a new answer may cost, on average. Default: no limit."),
    "max_tokens": (int, "The most tokens for one run. Default: from the settings."),
    "max_usd": (float, "The most dollars for one run. Default: from the settings."),
    "max_seconds": (float, "The most seconds for one run. Default: from the settings."),
    "observe": (str, "How long the old side is kept after the cutover. Default: 7d."),
}


@command(migrate, "plan", "migrate plan upgrade --store notes --old-reader small --new-reader big --new-writer big")
@optional(_THRESHOLD_OPTIONS)
def plan(
    call: Invocation,
    name: Name,
    store: Annotated[str, typer.Option(help="The store to migrate.")],
    old_reader: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that answers today. Default: the store's own.")
    ] = None,
    new_reader: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that will answer afterwards. Default: the old one.")
    ] = None,
    new_writer: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that writes the new store. Default: the store's own.")
    ] = None,
    new_embedder: Annotated[
        str | None, typer.Option(metavar="MODEL", help="The model that embeds the new store. Default: the store's own.")
    ] = None,
    new_pipeline: Annotated[
        str | None, typer.Option(metavar="NAME", help="A pipeline that builds it, in a writer's place.")
    ] = None,
    probes: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The probes, as JSON Lines. Default: the store's, or some made from its source."
        ),
    ] = None,
    **threshold_options: Any,
) -> None:
    """Record both sides, the probes and the thresholds, and commit to them in the log.

    With --new-embedder alone, the change is judged on retrieval, and needs no reader.
    """
    from sourcekeep.api.operations import migrations
    from sourcekeep.repair.migration.plans import PlanRequest

    thresholds = _parse_thresholds(threshold_options)
    request = PlanRequest(
        store=store,
        old_reader=old_reader,
        new_reader=new_reader,
        new_writer=new_writer,
        new_embedder=new_embedder,
        new_pipeline=new_pipeline,
        probes=read_probes(probes) if probes else None,
        thresholds=thresholds,
    )
    planned = migrations.plan_migration(call.as_owner, name, request)
    for line in history_text.skips(planned.skipped):
        warn(line)
    tags.reply_with_names(call, store, vars(planned), migration_text.migration(planned))


@command(migrate, "run", "migrate run upgrade --report upgrade.html")
def run(
    call: Invocation,
    name: Name,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the report: .html, or JSON.")] = None,
) -> None:
    """Build the new store beside the old, and put the probes to both readers on both. Nothing is switched."""
    from sourcekeep.api.operations import migrations
    from sourcekeep.repair.engine.watch import Watch

    if report:
        report = outputs.writable(report)  # A bad path is refused before anything is spent.
    with call.progress(f"Running {name}") as update:
        result = migrations.run_migration(call.as_owner, name, Watch(update, started=call.started))
    if report and result.report:
        _write_report(report, result.report)
    tags.reply_with_names(call, result.store, vars(result), migration_text.run(result), result.exit_status)


@command(migrate, "cutover", "migrate cutover upgrade")
def cutover(call: Invocation, name: Name) -> None:
    """Switch the store, its recipe and its reader, if the last run passed and nothing has changed since."""
    from sourcekeep.api.operations import migrations
    from sourcekeep.repair.engine.watch import Watch

    with call.progress(f"Catching up {name}") as update:
        report = migrations.cut_over(call.as_owner, name, Watch(update))
    tags.reply_with_names(call, report.store, vars(report), migration_text.cutover(report), report.exit_status)


@command(migrate, "rollback", "migrate rollback upgrade")
def rollback(
    call: Invocation,
    name: Name,
    at_once: Annotated[
        bool, typer.Option("--at-once", help="Do not first catch the old store up with new events.")
    ] = False,
) -> None:
    """Take a cutover back, within its window. Nothing erased since returns."""
    from sourcekeep.api.operations import migrations
    from sourcekeep.repair.engine.watch import Watch

    with call.progress(f"Catching up {name}") as update:
        report = migrations.roll_back_migration(call.as_owner, name, Watch(update), at_once=at_once)
    call.reply(report, migration_text.rollback, report.exit_status)


@command(migrate, "close", "migrate close upgrade")
def close(call: Invocation, name: Name) -> None:
    """Give up a plan, or end its window early. Its runs stay on record."""
    from sourcekeep.api.operations import migrations

    state = migrations.close_migration(call.as_owner, name)
    call.reply({"migration": name, "state": state}, f"{name} is {state.replace('_', ' ')}.")


@command(migrate, "show", "migrate show upgrade")
def show(call: Invocation, name: Name) -> None:
    """Show a plan, and every run of it and of its earlier revisions."""
    from sourcekeep.api.operations import migrations

    view = migrations.show_migration(call.as_owner, name)
    tags.reply_with_names(call, view.store, vars(view), migration_text.migration(view))


@command(migrate, "list", "migrate list")
def list_migrations(call: Invocation) -> None:
    """List the migrations."""
    from sourcekeep.api.operations import migrations

    views = migrations.list_migrations(call.as_owner)
    call.reply({"migrations": views}, migration_text.migration_list(views))


@command(migrate, "report", "migrate report upgrade --out upgrade.html")
def write_report(
    call: Invocation,
    name: Name,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A page if it ends in .html; otherwise signed JSON.")],
    run: Annotated[
        int | None, typer.Option(min=1, help="Which run, as numbered by `migrate show`. Default: the last.")
    ] = None,
) -> None:
    """Write a run's report. The JSON is checked with `verify --receipt`."""
    from sourcekeep.api.operations import migrations

    signed = migrations.migration_report(call.as_owner, name, run)
    _write_report(outputs.writable(out), signed)
    call.reply({"file": str(out), "report": signed}, f"Wrote {out}.")


def _parse_thresholds(options: dict[str, Any]) -> "Thresholds":
    from pydantic import ValidationError

    from sourcekeep.ledger.base.validation import describe
    from sourcekeep.repair.migration.thresholds import Thresholds

    given = {name: value for name, value in options.items() if value is not None}
    try:
        return Thresholds(**given)
    except ValidationError as error:
        raise UsageError(f"The thresholds are not valid. {describe(error)}.") from None


def _write_report(path: Path, signed: dict[str, Any]) -> None:
    """Write a run's report as a page or as signed JSON, according to the file's suffix."""
    from sourcekeep.api.presenters import pages
    from sourcekeep.ledger.base.files import write_private

    if path.suffix.lower() in (".html", ".htm"):
        write_private(path, pages.migration_report(signed).encode())
    else:
        outputs.write_json(path, signed)
