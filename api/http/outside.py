"""Routes for stores outside the ledger. A request names places from the settings, never a path or a URL."""

from dataclasses import dataclass

from fastapi import Response

from sourcekeep.api.http.guard import Body, Call, Name, Page, Slug, StoreName, router
from sourcekeep.api.http.rebuilding import start_job
from sourcekeep.api.http.stores import StoreChange
from sourcekeep.api.jobs.jobs import JobView
from sourcekeep.repair.adoption import adopted_items
from sourcekeep.repair.operations import registry
from sourcekeep.repair.quality import probes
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
def adopt_store(call: Call, body: NewAdoption) -> registry.StoreView:
    probes.authorize_schema(call.ledger, call.caller, body.kg_schema)
    options = body.model_dump(by_alias=True, exclude={"name", "place", "kind"})
    return registry.adopt(call.runtime, call.caller, body.name, body.place, body.kind, options)


@routes.get("/stores/{name}/links")
def list_links(call: Call, name: StoreName, page: Page, subject: Name | None = None) -> adopted_items.AdoptedItems:
    return adopted_items.list_links(call.runtime, call.caller, name, subject, **page)


@routes.post("/stores/{name}/publications", status_code=202)
def publish_store(call: Call, name: StoreName, body: Publication, response: Response) -> JobView:
    return start_job(call, response, "publication", name, **body.model_dump())


@routes.get("/sinks")
def list_sinks(call: Call) -> SinkList:
    return SinkList(sink_list.list_sinks(call.ledger, call.caller))


@routes.delete("/sinks/{name}")
def remove_sink(call: Call, name: StoreName, abandon: bool = False) -> sink_list.SinkRemoved:
    return sink_list.remove(call.ledger, call.caller, name, abandon=abandon)
