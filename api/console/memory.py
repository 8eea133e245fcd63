"""Pages for a subject's memory, and for the events that each item came from."""

from functools import partial
from hashlib import sha256

from fastapi import Response

from sourcekeep.api.console.responses import redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visit, Visitor
from sourcekeep.api.operations import histories, recall
from sourcekeep.errors import NotFound
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.importers.fields import MAX_NAME_LENGTH
from sourcekeep.repair.recall.search import Query, SearchOptions
from sourcekeep.repair.recall.views import SubjectMemory
from sourcekeep.results import Item

routes = router()

_PAGE_SIZE = 50
_SOURCES_PER_PAGE = 20  # More would not fit in a URL.
_MAX_QUERY_LENGTH = 500
_MAX_STORE_NAME_LENGTH = 64


@routes.get("/subjects/{reference}/memory")
def memory_page(visit: Visitor, reference: str) -> Response:
    """Show what the reference asks for: the hits of a query, a later page of one store, or the first of every store."""
    wanted = visit.follow("subject", reference)
    subject = wanted["subject"]
    page = partial(visit.page, "memory", subject=subject, sources_url=partial(_sources_url, visit, subject))

    if "query" in wanted:
        store = wanted["store"]
        query = Query(wanted["query"], subject)
        [result] = recall.search(visit, store, [query], SearchOptions())
        return page(hits=result.hits, searched_store=store, query=query.text)

    if "after" in wanted:
        items = recall.list_items(
            visit, wanted["store"], subject, everything=True, after=wanted["after"], limit=_PAGE_SIZE
        )
        memory = SubjectMemory(pages=[items], unlisted=[])
    else:
        memory = recall.items_in_every_store(visit, subject, _PAGE_SIZE)
    return page(hits=None, memory=memory)


@routes.post("/subjects/{reference}/memory")
def search_memory(visit: Visitor, reference: str) -> Response:
    """Seal the form's query into the URL of the page that shows its hits."""
    store = visit.field("store", max_length=_MAX_STORE_NAME_LENGTH)
    query = visit.field("query", max_length=_MAX_QUERY_LENGTH)
    subject = visit.subject_of(reference)
    return redirect(visit.subject_url(subject, "/memory", store=store, query=query))


@routes.get("/subjects/{reference}/sources")
def sources_page(visit: Visitor, reference: str) -> Response:
    """Show each event that the reference cites, or why it is gone. With `before`, it asks for earlier sources."""
    wanted = visit.follow("subject", reference)
    subject = wanted["subject"]
    if "before" in wanted:
        item = _find_item(visit, wanted["store"], subject, wanted["item"])
        return redirect(_sources_url(visit, subject, wanted["store"], item, before=wanted["before"]))

    skipped = wanted.get("skipped", 0)
    earlier_url = None
    if skipped:
        earlier_url = visit.subject_url(subject, "/sources", store=wanted["store"], item=wanted["item"], before=skipped)
    return visit.page(
        "sources",
        subject=subject,
        sources=histories.trace_sources(visit, subject, wanted.get("cited", [])),
        skipped=skipped,
        total=wanted.get("total", 1),
        earlier_url=earlier_url,
    )


@routes.post("/subjects/{reference}/sources")
def look_up_source(visit: Visitor, reference: str) -> Response:
    """Go to the event whose history and id were typed."""
    history = visit.field("history", max_length=MAX_NAME_LENGTH)
    event = visit.field("event", max_length=MAX_NAME_LENGTH)
    subject = visit.subject_of(reference)
    return redirect(visit.subject_url(subject, "/sources", cited=[(history, event)]))


def _sources_url(visit: Visit, subject: str, store: str, item: Item, before: int | None = None) -> str:
    """Return the URL of a page of an item's sources: its last ones, or those that precede the position `before`.

    The URL holds their citations, so that it still leads to a receipt once an erasure has taken the item.
    """
    leading = item.sources[:before]
    shown = leading[-_SOURCES_PER_PAGE:]
    return visit.subject_url(
        subject,
        "/sources",
        cited=[(source.history, source.id) for source in shown],
        skipped=len(leading) - len(shown),
        total=len(item.sources),
        store=store,
        item=_fingerprint(item),
    )


def _find_item(visit: Visit, store: str, subject: str, fingerprint: str) -> Item:
    for item in recall.list_items(visit, store, subject, everything=True).items:
        if _fingerprint(item) == fingerprint:
            return item
    raise NotFound(f"That item has changed, or has left {store}.", "open the subject's memory again")


def _fingerprint(item: Item) -> str:
    """Return what tells an item from the subject's others. Further mentions of it do not change that."""
    return sha256(canonical([item.text, *map(vars, item.sources[:1])])).hexdigest()
