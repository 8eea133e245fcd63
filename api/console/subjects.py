"""Pages for a subject: what is held, holds, exports, their memory, and where each item came from."""

from dataclasses import astuple, fields

import orjson
from fastapi import Response

from sourcekeep import results
from sourcekeep.api.console import spreadsheets
from sourcekeep.api.console.visits import Visit, Visitor, download, redirect, router
from sourcekeep.api.http.guard import Id
from sourcekeep.api.operations import erasure_requests, exports, histories, holds, recall, receipts
from sourcekeep.errors import IntegrityFailure, UsageError
from sourcekeep.ledger.importers.fields import MAX_NAME_LENGTH
from sourcekeep.repair.recall import search, views

routes = router()
_SHOWN = 50
_HISTORIES = 500
_SOURCES = 20  # of one item; more would not fit in a URL
_QUERY_LENGTH = 500


@routes.get("/subjects")
def subjects_page(visit: Visitor) -> Response:
    if not any(map(visit.may_for_someone, ("histories.list", "items.read"))):
        visit.authorize("histories.list")
    listed = histories.list_histories(visit, limit=_HISTORIES) if visit.may("histories.list") else None
    return visit.page(
        "subjects",
        listed=listed,
        requests=erasure_requests.list_requests(visit).requests if visit.may("erasure.review") else [],
        holds=holds.list_holds(visit) if visit.may("holds.list") else [],
    )


@routes.post("/subjects")
def look_subject_up(visit: Visitor) -> Response:
    return redirect(visit.subject_url(_short(visit, "subject", MAX_NAME_LENGTH)))


@routes.get("/subjects/{reference}")
def subject_page(visit: Visitor, reference: str) -> Response:
    subject = _subject(visit, reference)
    if visit.may("items.read", subject) and not visit.may("histories.list", subject):
        return redirect(visit.subject_url(subject, "/memory"))
    return visit.page(
        "subject",
        subject=subject,
        held=histories.histories_about(visit, subject, limit=_HISTORIES),
        holds=holds.list_holds(visit, subject) if visit.may("holds.list", subject) else None,
        receipts=receipts.receipts_about(visit, subject) if visit.may("receipts.read", subject) else [],
    )


@routes.post("/subjects/{reference}/holds")
def place_hold(visit: Visitor, reference: str) -> Response:
    subject = _subject(visit, reference)
    history = visit.follow("history", chosen)["history"] if (chosen := visit.form.get("history")) else None
    holds.add_hold(visit, subject, history, visit.field("reason"), exact="exact" in visit.form)
    return redirect(visit.subject_url(subject))


@routes.post("/subjects/{reference}/holds/{id}/release")
def lift_hold(visit: Visitor, reference: str, id: Id) -> Response:
    subject = _subject(visit, reference)
    finished = holds.release_hold(visit, id).erasures
    return redirect(f"/receipts/{finished[-1]['id']}" if finished else visit.subject_url(subject))


@routes.post("/subjects/{reference}/export")
def download_subject(visit: Visitor, reference: str) -> Response:
    """The file's name is kept by the browser, so it does not name the subject."""
    subject = _subject(visit, reference)
    export = exports.export_subject(visit, subject, include_others="include_others" in visit.form)
    if visit.form.get("format") != "csv":
        return download(orjson.dumps(export, option=orjson.OPT_INDENT_2), "subject.json", "application/json")
    if export.unreadable:
        message = f"{export.unreadable:,} events or items do not open, and a CSV cannot say so. The JSON export does."
        raise IntegrityFailure(message, "sourcekeep verify")
    header = [field.name for field in fields(results.Event)]
    return download(spreadsheets.as_csv(header, map(astuple, export.events)), "events.csv", "text/csv")


@routes.get("/subjects/{reference}/memory")
def memory_page(visit: Visitor, reference: str) -> Response:
    asked = visit.follow("subject", reference)
    subject = asked["subject"]
    hits = None
    memory = views.SubjectMemory([], [])
    if "query" in asked:
        query = search.Query(asked["query"], subject)
        hits = recall.search(visit, asked["store"], [query], search.SearchOptions())[0].hits
    elif "after" in asked:
        store, after = asked["store"], asked["after"]
        memory.pages.append(recall.list_items(visit, store, subject, everything=True, after=after, limit=_SHOWN))
    else:
        memory = recall.items_in_every_store(visit, subject, _SHOWN)

    def source_url(item: results.Item) -> str:
        cited = [(source.history, source.id) for source in item.sources]
        return visit.subject_url(subject, "/sources", cited=cited[-_SOURCES:], of=len(cited))

    return visit.page("memory", subject=subject, asked=asked, memory=memory, hits=hits, source_url=source_url)


@routes.post("/subjects/{reference}/memory")
def search_memory(visit: Visitor, reference: str) -> Response:
    asked = {"store": _short(visit, "store", 64), "query": _short(visit, "query", _QUERY_LENGTH)}
    return redirect(visit.subject_url(_subject(visit, reference), "/memory", **asked))


@routes.get("/subjects/{reference}/sources")
def sources_page(visit: Visitor, reference: str) -> Response:
    asked = visit.follow("subject", reference)
    found = histories.trace_sources(visit, asked["subject"], asked.get("cited", []))
    return visit.page("sources", subject=asked["subject"], sources=found, of=asked.get("of", 1))


@routes.post("/subjects/{reference}/sources")
def look_source_up(visit: Visitor, reference: str) -> Response:
    cited = _short(visit, "history", MAX_NAME_LENGTH), _short(visit, "event", MAX_NAME_LENGTH)
    return redirect(visit.subject_url(_subject(visit, reference), "/sources", cited=[cited]))


def _subject(visit: Visit, reference: str) -> str:
    return str(visit.follow("subject", reference)["subject"])


def _short(visit: Visit, name: str, most: int) -> str:
    if len(value := visit.field(name)) > most:
        raise UsageError(f"The {name} may have {most:,} characters.")
    return value
