"""Routes for stores outside the ledger. A request names places from the settings, never a path or a URL."""

from dataclasses import dataclass

from fastapi import Response

from sourcekeep import results
from sourcekeep.api.http.guard import Authenticated, Body, Name, Page, Slug, StoreName, router
from sourcekeep.api.http.rebuilding import start_job
from sourcekeep.api.http.stores import StoreChange
from sourcekeep.api.operations import recall, sinks, stores
from sourcekeep.repair.adoption import adopted_items
from sourcekeep.repair.sinks import sink_list
from sourcekeep.repair.stores.options import Kind

routes = router("outside")


class NewAdoption(StoreChange):
    name: Slug
    place: Slug
    kind: Kind | None = None


class Publication(Body):
    sink: Slug
    new_space: bool = False


@dataclass(frozen=True)
class SinkList:
    sinks: list[sink_list.SinkView]


@routes.post("/adoptions", status_code=201)
def adopt_store(call: Authenticated, body: NewAdoption) -> results.Store:
    options = body.model_dump(by_alias=True, exclude={"name", "place", "kind"})
    return stores.adopt_store(call, body.name, body.place, body.kind, options)


@routes.get("/stores/{name}/links")
def list_links(
    call: Authenticated, name: StoreName, page: Page, subject: Name | None = None
) -> adopted_items.AdoptedItems:
    return recall.list_links(call, name, subject, **page)


@routes.post("/stores/{name}/publications", status_code=202)
def publish_store(call: Authenticated, name: StoreName, body: Publication, response: Response) -> results.Job:
    return start_job(call, response, "publication", name, **body.model_dump())


@routes.get("/sinks")
def list_sinks(call: Authenticated) -> SinkList:
    return SinkList(sinks.list_sinks(call))


@routes.delete("/sinks/{name}")
def remove_sink(call: Authenticated, name: StoreName, abandon: bool = False) -> sink_list.SinkRemoved:
    return sinks.remove_sink(call, name, abandon=abandon)
