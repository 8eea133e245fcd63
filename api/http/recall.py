"""Routes that read a store's memory: its items, its graph, search, and context for a prompt."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query
from pydantic import Field

from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.fields import Body, Name, Page, StoreName, Text, WaitingId
from sourcekeep.api.http.guard import router
from sourcekeep.api.operations import recall
from sourcekeep.errors import TooLarge, UsageError
from sourcekeep.repair.operations.differences import Comparison
from sourcekeep.repair.recall import search, views
from sourcekeep.repair.recall.ranking import Mode
from sourcekeep.results import Context, Difference, GenerationName

routes = router("stores")
_MAX_HITS = 100_000
_MAX_REPLY_BYTES = 100_000_000


class OneQuery(Body):
    """One of several queries. Without a `subject`, it has that of the search."""

    query: Text
    subject: Name | None = None


class Ranking(Body):
    subject: Name | None = None
    mode: Mode | None = None
    rerank: Name | None = None


class Search(Ranking):
    """One `query` or several `queries`, each for up to `k` hits."""

    query: Text | None = None
    queries: Annotated[list[OneQuery], Field(max_length=1000, fail_fast=True)] | None = None
    k: int = Field(default=10, ge=1, le=1000)


class Recall(Ranking):
    query: Text
    max_tokens: int = Field(default=1000, ge=1, le=1_000_000)


@dataclass(frozen=True)
class Results:
    results: list[search.Hits]


@dataclass(frozen=True)
class Neighbours:
    items: list[views.Neighbour]


@routes.get("/stores/{name}/items")
def list_items(
    call: Authenticated,
    name: StoreName,
    page: Page,
    subject: Name | None = None,
    everything: Annotated[bool, Query(alias="all", description="Also the notes beyond the store's size cap.")] = False,
) -> views.ItemPage:
    """List a store's items. Listing an index needs `events.read`.

    `did_not_fit` counts the notes that the size cap leaves out.
    """
    return recall.list_items(call, name, subject, everything=everything, **page)


@routes.get("/stores/{name}/diff")
def compare_generations(
    call: Authenticated,
    name: StoreName,
    page: Page,
    old: Annotated[GenerationName | None, Query(alias="from")] = None,
    new: Annotated[GenerationName | None, Query(alias="to")] = None,
    subject: Name | None = None,
    waiting_id: WaitingId | None = None,
) -> Difference:
    """List the items that one generation adds and removes. Each is named by its number, or as `waiting`.

    By default the active generation is compared with the waiting one, or else the previous one with the active.
    With the first page's `waiting_id`, a later page is refused if another generation waits by then.
    """
    return recall.compare_generations(call, name, Comparison(old, new, waiting_id=waiting_id, **page), subject)


@routes.get("/stores/{name}/graph")
def look_up(
    call: Authenticated,
    name: StoreName,
    entity: Name,
    subject: Name | None = None,
    hops: Annotated[int, Query(ge=1, le=8)] = 2,
) -> Neighbours:
    """Return the facts of a knowledge graph that lie within `hops` of an entity."""
    return Neighbours(recall.look_up(call, name, entity, subject, hops))


@routes.post("/stores/{name}/search")
def search_store(call: Authenticated, name: StoreName, body: Search) -> search.Hits | Results:
    """Search a store. `query` gives `hits`; `queries` gives `results`, in order."""
    options = search.SearchOptions(k=body.k, mode=body.mode, reranker=body.rerank, max_bytes=_MAX_REPLY_BYTES)
    results = recall.search(call, name, _parse_queries(body), options)
    if body.queries is None:
        return results[0]
    return Results(results)


@routes.post("/stores/{name}/context", name="recall")
def recall_context(call: Authenticated, name: StoreName, body: Recall) -> Context:
    """Return the memory that bears on a query, as text for a prompt of at most `max_tokens`."""
    options = search.SearchOptions(mode=body.mode, reranker=body.rerank)
    return recall.context(call, name, body.query, body.subject, options, body.max_tokens)


def _parse_queries(body: Search) -> list[search.Query]:
    if body.query is not None and body.queries is None:
        return [search.Query(body.query, body.subject)]
    if body.query is not None or not body.queries:
        raise UsageError("Give query or queries, and not both.")
    count = len(body.queries)
    if count * body.k > _MAX_HITS:
        raise TooLarge(
            f"A search may ask for {_MAX_HITS:,} hits, and {count:,} queries with k = {body.k:,} are more.",
            "lower k, or send fewer queries in each request",
        )
    return [search.Query(given.query, given.subject or body.subject) for given in body.queries]
