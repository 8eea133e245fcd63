"""The commands `bench` and `bench generate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from sourcekeep.api.cli import outputs
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.registry import app, command, group
from sourcekeep.api.presenters import bench_text, layout
from sourcekeep.errors import UsageError

bench = group(app, "bench", "Compare memory formats and repairs on generated histories.")
Histories = Annotated[int, typer.Option(min=1, max=1000, help="How many histories to generate.")]
Questions = Annotated[int, typer.Option(min=1, max=600, help="How many questions each history gets.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same histories.")]
_EXAMPLE = "bench --old-model smollm2-135m --new-model smollm2-360m --histories 10 --questions 5 --out results"
_ONLY_HELP = "Some of raw, rag, notes, kg, index and repair, with commas between. Default: all."


def _model_option(meaning: str) -> Any:
    return typer.Option(metavar="MODEL", help=meaning)


@command(bench, None, _EXAMPLE)
def compare(
    call: Invocation,
    old_model: Annotated[str | None, _model_option("Writes and reads before the change. Required.")] = None,
    new_model: Annotated[str | None, _model_option("Writes and reads after the change. Required.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="Where the work is kept. Required.")] = None,
    old_embedder: Annotated[
        str | None, _model_option("Embeds before the change. Default: the settings' embedder.")
    ] = None,
    new_embedder: Annotated[
        str | None, _model_option("Embeds after the change. Default: another built-in one.")
    ] = None,
    only: Annotated[list[str] | None, typer.Option(metavar="COMPARISONS", help=_ONLY_HELP)] = None,
    histories: Histories = 48,
    questions: Questions = 160,
    seed: Seed = 0,
    max_tokens: Annotated[
        int | None, typer.Option(help="The most tokens for one run. Default: from the settings.")
    ] = None,
    max_usd: Annotated[
        float | None, typer.Option(help="The most dollars for one run. Default: from the settings.")
    ] = None,
    max_seconds: Annotated[
        float | None, typer.Option(help="The most seconds for one run. Default: from the settings.")
    ] = None,
) -> None:
    """Compare memory formats and repairs on generated histories. The same command goes on where a run stopped."""
    # These are checked here, since the parser would require them of `generate` too.
    if not (old_model and new_model and out):
        raise UsageError("A benchmark needs --old-model, --new-model and --out.", f"sourcekeep {_EXAMPLE}")
    from sourcekeep.api.operations import benchmark

    comparisons = []
    for listed in only or []:
        comparisons += [name.strip().lower() for name in listed.split(",")]
    options = benchmark.BenchOptions(
        old_model=old_model,
        new_model=new_model,
        old_embedder=old_embedder,
        new_embedder=new_embedder,
        histories=histories,
        questions=questions,
        seed=seed,
        only=comparisons,
        max_tokens=max_tokens,
        max_usd=max_usd,
        max_seconds=max_seconds,
    )
    with call.progress("Benchmarking") as update:
        report = benchmark.run(out, options, update)
    call.reply(report, bench_text.report, report.exit_status)


@command(bench, "generate", "bench generate --out generated --histories 20 --questions 5")
def generate(
    call: Invocation,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Gets histories.jsonl and probes.jsonl.")],
    histories: Histories = 48,
    questions: Questions = 160,
    seed: Seed = 0,
) -> None:
    """Write histories to ingest, and probes for a migration, with random codes as answers."""
    from sourcekeep.repair.bench import generator

    events = []
    probes = []
    for history in generator.generate(histories, questions, seed):
        events += history.events
        probes += history.probes

    out.mkdir(parents=True, exist_ok=True)
    histories_file = out / "histories.jsonl"
    outputs.write_json(histories_file, events, lines=True)
    outputs.write_json(out / "probes.jsonl", probes, lines=True)

    summary = {"folder": str(out), "histories": histories, "events": len(events), "probes": len(probes)}
    text = layout.block(
        f"Wrote {layout.count(len(events), 'event')} and {layout.count(len(probes), 'probe')} to {out}.",
        f"Next: sourcekeep ingest {histories_file}",
    )
    call.reply(summary, text)
