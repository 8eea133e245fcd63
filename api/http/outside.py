"""Routes for stores outside the ledger. A request names places from the settings, never a path or a URL."""

from dataclasses import dataclass

from fastapi import Response

from sourcekeep import results
from sourcekeep.api.http import accepted
from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.fields import Body, Name, Page, Slug, StoreName
from sourcekeep.api.http.guard import router
from sourcekeep.api.http.stores import StoreChange
from sourcekeep.api.operations import recall, sinks, stores
from sourcekeep.repair.adoption import adopted_items
from sourcekeep.repair.sinks import sink_list
from sourcekeep.repair.stores.options import Kind

routes = router("outside")


class NewAdoption(StoreChange):
    """A store that someone else built. `place` names an entry of `[adoptable]` in the settings."""

    name: Slug
    place: Slug
    kind: Kind | None = None


class Publication(Body):
    """Where to publish. `sink` names an entry of `[sinks]` in the settings."""

    sink: Slug
    new_space: bool = False


class Reading(Body):
    """With `replace_copy`, the reading replaces the store's copy however little it finds."""

    replace_copy: bool = False


class Restoration(Body):
    """Where to write a store's copy. `sink` names an entry of `[sinks]` in the settings."""

    sink: Slug
    subject: Name | None = None


@dataclass(frozen=True)
class SinkList:
    sinks: list[sink_list.SinkView]


@routes.post("/adoptions", status_code=201)
def adopt_store(call: Authenticated, body: NewAdoption) -> results.Store:
    """Answer for a store that lies outside the ledger."""
    options = body.model_dump(by_alias=True, exclude={"name", "place", "kind"})
    return stores.adopt_store(call, body.name, body.place, body.kind, options)


@routes.get("/stores/{name}/links")
def list_links(
    call: Authenticated, name: StoreName, page: Page, subject: Name | None = None
) -> adopted_items.AdoptedItems:
    """List an adopted store's items, with the source that each is linked to."""
    return recall.list_links(call, name, subject, **page)


@routes.post("/stores/{name}/publications", status_code=202)
def publish_store(call: Authenticated, name: StoreName, body: Publication, response: Response) -> results.Job:
    """Start a job that copies the store's active generation to a sink."""
    return accepted.start_job(call, response, "publication", name, **body.model_dump())


@routes.post("/stores/{name}/readings")
def read_store(call: Authenticated, name: StoreName, body: Reading | None = None) -> results.Store:
    """Read an adopted store now, and bring its copy up to date."""
    body = body or Reading()
    return stores.read_store(call, name, replace_copy=body.replace_copy)


@routes.get("/stores/{name}/fidelity")
def show_fidelity(call: Authenticated, name: StoreName, subject: Name | None = None) -> results.Fidelity:
    """Give the last drill's fidelity by subject, with the adopted items that did not come back."""
    return recall.show_fidelity(call, name, subject)


@routes.post("/stores/{name}/restorations", status_code=202)
def restore_copy(call: Authenticated, name: StoreName, body: Restoration, response: Response) -> results.Job:
    """Start a job that writes an adopted store's copy to a sink."""
    subject_hash = sinks.hash_for_restore(call, name, body.subject)
    return accepted.start_job(call, response, "publication.restore", name, sink=body.sink, subject_hash=subject_hash)


@routes.get("/sinks")
def list_sinks(call: Authenticated) -> SinkList:
    """List the sinks, and whether each has followed every deletion."""
    return SinkList(sinks.list_sinks(call))


@routes.delete("/sinks/{name}")
def remove_sink(call: Authenticated, name: StoreName, abandon: bool = False) -> sink_list.SinkRemoved:
    """Take out of a sink all that was published to it. With `abandon`, give it up as it is."""
    return sinks.remove_sink(call, name, abandon=abandon)
