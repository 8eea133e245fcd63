"""Commands: search, context."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from sourcekeep.api.cli import inputs
from sourcekeep.api.cli.invocation import Invocation, StoreName, Subject, app, command
from sourcekeep.api.presenters import rendering
from sourcekeep.errors import UsageError

Mode = Annotated[
    Literal["hybrid", "dense", "keyword"] | None, typer.Option(help="Default: hybrid for embeddings, else keyword.")
]
Rerank = Annotated[str | None, typer.Option(metavar="MODEL", help="A reranker, such as ms-marco-minilm.")]


@command(app, "search", "search index 'late delivery' --subject alice -k 5")
def search(
    call: Invocation,
    name: StoreName,
    query: Annotated[str | None, typer.Argument()] = None,
    k: Annotated[int, typer.Option("-k", min=1, help="How many hits.")] = 10,
    subject: Subject = None,
    queries: Annotated[Path | None, typer.Option(help="JSON Lines of query and subject, instead of QUERY.")] = None,
    mode: Mode = None,
    rerank: Rerank = None,
) -> None:
    """Search a store."""
    from sourcekeep.api.operations import recall
    from sourcekeep.repair.recall.search import Query, SearchOptions

    if (query is None) == (queries is None):
        raise UsageError("Give a query or --queries, and not both.", "sourcekeep search --help")
    listed = inputs.records(queries, "query") if queries else [("", {"query": query, "subject": None})]
    asked = [Query(str(record["query"]), record["subject"] or subject) for _, record in listed]
    results = recall.search(call.as_owner, name, asked, SearchOptions(k, mode, rerank))
    if queries:
        call.reply(
            {"results": results},
            "\n\n".join(f"{q.text}\n{rendering.hits(r)}" for q, r in zip(asked, results, strict=True)),
        )
    else:
        call.reply(results[0], rendering.hits)


@command(app, "context", "context notes 'delivery address' --subject alice --max-tokens 500")
def context(
    call: Invocation,
    name: StoreName,
    query: Annotated[str, typer.Argument()],
    subject: Subject = None,
    max_tokens: Annotated[int, typer.Option(min=1, help="The budget, frame included.")] = 1000,
    mode: Mode = None,
    rerank: Rerank = None,
) -> None:
    """Print ranked memory for a prompt, within a token budget, framed as data."""
    from sourcekeep.api.operations import recall
    from sourcekeep.repair.recall.search import SearchOptions

    found = recall.context(call.as_owner, name, query, subject, SearchOptions(mode=mode, reranker=rerank), max_tokens)
    call.reply(found, found.context)
