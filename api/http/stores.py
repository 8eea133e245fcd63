"""Routes for stores, their items, and search."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query
from pydantic import BaseModel, Field

from sourcekeep import results
from sourcekeep.api.http.guard import Authenticated, Body, Name, Page, Slug, StoreName, router
from sourcekeep.api.operations import probes, rebuilding, recall, stores
from sourcekeep.errors import TooLarge, UsageError
from sourcekeep.repair.operations import rollbacks
from sourcekeep.repair.quality.probes import Probe, ProbesAdded
from sourcekeep.repair.recall import search, views
from sourcekeep.repair.recall.ranking import Mode
from sourcekeep.repair.stores.options import Kind, Loss, StoreOptions
from sourcekeep.results import Context

routes = router("stores")
_MAX_HITS = 100_000
_MAX_REPLY_BYTES = 100_000_000
Text = Annotated[str, Field(min_length=1, max_length=20_000)]


class StoreChange(StoreOptions, Body):
    """An option given as null goes back to its default."""

    subject: Name | None = None
    accept: Annotated[list[Loss], Field(fail_fast=True)] | None = None


class NewStore(StoreChange):
    name: Slug
    kind: Kind


class OneQuery(Body):
    query: Text
    subject: Name | None = None


class Ranking(Body):
    subject: Name | None = None
    mode: Mode | None = None
    rerank: Name | None = None


class Search(Ranking):
    query: Text | None = None
    queries: Annotated[list[OneQuery], Field(max_length=1000, fail_fast=True)] | None = None
    k: int = Field(default=10, ge=1, le=1000)


class Recall(Ranking):
    query: Text
    max_tokens: int = Field(default=1000, ge=1, le=1_000_000)


class ProbeSource(BaseModel):
    id: str
    history: str | None = None


class NewProbe(Body):
    subject: Name
    question: Text
    answer: Text
    sources: list[ProbeSource | str] = Field(default_factory=list, max_length=10_000, fail_fast=True)


class NewProbes(Body):
    probes: list[NewProbe] = Field(max_length=10_000, fail_fast=True)
    replace: bool = False


@dataclass(frozen=True)
class StoreList:
    stores: list[results.Store]


@dataclass(frozen=True)
class Removed:
    removed: str


@dataclass(frozen=True)
class Results:
    results: list[search.Hits]


@dataclass(frozen=True)
class Neighbours:
    items: list[views.Neighbour]


@routes.post("/stores", status_code=201)
def add_store(call: Authenticated, body: NewStore) -> results.Store:
    return stores.add_store(call, body.name, body.kind, body.model_dump(by_alias=True, exclude={"name", "kind"}))


@routes.get("/stores")
def list_stores(call: Authenticated) -> StoreList:
    return StoreList(stores.list_stores(call))


@routes.get("/stores/{name}")
def show_store(call: Authenticated, name: StoreName) -> results.Store:
    return stores.show_store(call, name)


@routes.patch("/stores/{name}")
def change_store(call: Authenticated, name: StoreName, body: StoreChange) -> results.Store:
    return stores.change_store(call, name, body.model_dump(by_alias=True, exclude_unset=True))


@routes.delete("/stores/{name}")
def remove_store(call: Authenticated, name: StoreName, drop_orphans: bool = False) -> Removed:
    stores.remove_store(call, name, drop_orphans=drop_orphans)
    return Removed(name)


@routes.post("/stores/{name}/rollback")
def roll_back(call: Authenticated, name: StoreName, dry_run: bool = False) -> rollbacks.RolledBack:
    return rebuilding.roll_back(call, name, dry_run=dry_run)


@routes.post("/stores/{name}/probes")
def add_probes(call: Authenticated, name: StoreName, body: NewProbes) -> ProbesAdded:
    return probes.add_probes(call, name, probes_of(body.probes), replace=body.replace)


def probes_of(given: list[NewProbe]) -> list[tuple[str, Probe]]:
    try:
        return [(f"probes[{number}]", Probe.of(probe.model_dump())) for number, probe in enumerate(given)]
    except ValueError as error:
        raise UsageError(f"A probe is not valid: {error}.") from None


@routes.get("/stores/{name}/items")
def list_items(
    call: Authenticated,
    name: StoreName,
    page: Page,
    subject: Name | None = None,
    everything: Annotated[bool, Query(alias="all", description="Also the notes beyond the store's size cap.")] = False,
) -> views.ItemPage:
    """`did_not_fit` counts the notes that the size cap leaves out. Listing an index needs `events.read`."""
    return recall.list_items(call, name, subject, everything=everything, **page)


@routes.get("/stores/{name}/graph")
def look_up(
    call: Authenticated,
    name: StoreName,
    entity: Name,
    subject: Name | None = None,
    hops: Annotated[int, Query(ge=1, le=8)] = 2,
) -> Neighbours:
    return Neighbours(recall.look_up(call, name, entity, subject, hops))


@routes.post("/stores/{name}/search")
def search_store(call: Authenticated, name: StoreName, body: Search) -> search.Hits | Results:
    """`query` gives `hits`; `queries` gives `results`, in order."""
    options = search.SearchOptions(body.k, body.mode, body.rerank, _MAX_REPLY_BYTES)
    if body.query is not None and body.queries is None:
        return recall.search(call, name, [search.Query(body.query, body.subject)], options)[0]
    if body.query is not None or not body.queries:
        raise UsageError("Give query or queries, and not both.")
    if len(body.queries) * body.k > _MAX_HITS:
        raise TooLarge(
            f"A search may ask for {_MAX_HITS:,} hits, and {len(body.queries):,} queries with k = {body.k:,} are more.",
            "lower k, or send fewer queries in each request",
        )
    queries = [search.Query(each.query, each.subject or body.subject) for each in body.queries]
    return Results(recall.search(call, name, queries, options))


@routes.post("/stores/{name}/context", name="recall")
def recall_context(call: Authenticated, name: StoreName, body: Recall) -> Context:
    options = search.SearchOptions(mode=body.mode, reranker=body.rerank)
    return recall.context(call, name, body.query, body.subject, options, body.max_tokens)
