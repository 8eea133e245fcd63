"""Commands that read memory as an agent would: search and context."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sourcekeep.api.cli import terminal
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import StoreName, Subject
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.presenters import item_text
from sourcekeep.api.presenters.layout import Verbatim
from sourcekeep.api.settings import record_files
from sourcekeep.errors import UsageError

Mode = Annotated[
    Literal["hybrid", "dense", "keyword"] | None,
    typer.Option(help="How items are ranked. Default: hybrid, or keyword with no embedder."),
]
Rerank = Annotated[str | None, typer.Option(metavar="MODEL", help="A reranker, such as ms-marco-minilm.")]


@command(app, "search", "search index 'late delivery' --subject alice -k 5")
def search(
    call: Invocation,
    name: StoreName,
    query: Annotated[str | None, typer.Argument(help="What to look for.")] = None,
    k: Annotated[int, typer.Option("-k", min=1, help="How many hits.")] = 10,
    subject: Subject = None,
    queries: Annotated[Path | None, typer.Option(help="JSON Lines of query and subject, instead of QUERY.")] = None,
    mode: Mode = None,
    rerank: Rerank = None,
) -> None:
    """Search a store."""
    from sourcekeep.api.operations import recall
    from sourcekeep.repair.recall.search import Query, SearchOptions

    options = SearchOptions(k=k, mode=mode, reranker=rerank)
    if query is not None and queries is None:
        [hits] = recall.search(call.as_owner, name, [Query(query, subject)], options)
        _warn([hits.warning])
        call.reply(hits, item_text.hits)
    elif queries is not None and query is None:
        batch = record_files.read_queries(queries, default_subject=subject)
        results = recall.search(call.as_owner, name, batch, options)
        _warn([hits.warning for hits in results])
        call.reply({"results": results}, item_text.hits_by_query(batch, results))
    else:
        raise UsageError("Give a query or --queries, and not both.", "sourcekeep search --help")


@command(app, "context", "context notes 'delivery address' --subject alice --max-tokens 500")
def context(
    call: Invocation,
    name: StoreName,
    query: Annotated[str, typer.Argument(help="What the memory should be about.")],
    subject: Subject = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="The budget, frame included.")] = 1000,
    mode: Mode = None,
    rerank: Rerank = None,
) -> None:
    """Print ranked memory for a prompt, within a token budget, framed as data."""
    from sourcekeep.api.operations import recall
    from sourcekeep.repair.recall.search import SearchOptions

    options = SearchOptions(mode=mode, reranker=rerank)
    recalled = recall.context(call.as_owner, name, query, subject, options, max_tokens)
    _warn([recalled.warning])
    call.reply(recalled, Verbatim(recalled.context))


def _warn(warnings: list[str | None]) -> None:
    for warning in dict.fromkeys(filter(None, warnings)):
        terminal.warn(f"WARNING: {warning}")
