"""Routes for adding, changing and removing stores, and for their probes."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, Field

from sourcekeep import results
from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.fields import Body, Name, Slug, StoreName, Text
from sourcekeep.api.http.guard import router
from sourcekeep.api.operations import probes, rebuilding, stores
from sourcekeep.errors import UsageError
from sourcekeep.repair.operations import rollbacks
from sourcekeep.repair.quality.probe import MOST_TAGS, Probe
from sourcekeep.repair.stores.options import Kind, Loss, StoreOptions

routes = router("stores")


class StoreChange(StoreOptions, Body):
    """An option given as null goes back to its default."""

    subject: Name | None = None
    accept: Annotated[list[Loss], Field(fail_fast=True)] | None = None


class NewStore(StoreChange):
    """A store's name and kind, with any options that should differ from the defaults."""

    name: Slug
    kind: Kind


class ProbeSource(BaseModel):
    """An event that holds a probe's answer."""

    id: str
    history: str | None = None


class NewProbe(Body):
    """A question about a subject, and its right answer. The probes of each tag are reported and gated apart."""

    subject: Name
    question: Text
    answer: Text
    sources: list[ProbeSource | str] = Field(default_factory=list, max_length=10_000, fail_fast=True)
    tags: list[Name] = Field(default_factory=list, max_length=MOST_TAGS, fail_fast=True)


class NewProbes(Body):
    probes: list[NewProbe] = Field(max_length=10_000, fail_fast=True)
    replace: bool = False


@dataclass(frozen=True)
class StoreList:
    stores: list[results.Store]


@dataclass(frozen=True)
class TagList:
    tags: list[results.Tag]


@dataclass(frozen=True)
class Removed:
    removed: str


@routes.post("/stores", status_code=201)
def add_store(call: Authenticated, body: NewStore) -> results.Store:
    """Declare a store. It holds nothing until it is first repaired."""
    options = body.model_dump(by_alias=True, exclude={"name", "kind"})
    return stores.add_store(call, body.name, body.kind, options)


@routes.get("/stores")
def list_stores(call: Authenticated) -> StoreList:
    """List the stores that the caller may see."""
    return StoreList(stores.list_stores(call))


@routes.get("/stores/{name}")
def show_store(call: Authenticated, name: StoreName) -> results.Store:
    """Return a store's options and its state."""
    return stores.show_store(call, name)


@routes.patch("/stores/{name}")
def change_store(call: Authenticated, name: StoreName, body: StoreChange) -> results.Store:
    """Change the options that the body gives, and leave the others."""
    changes = body.model_dump(by_alias=True, exclude_unset=True)
    return stores.change_store(call, name, changes)


@routes.delete("/stores/{name}")
def remove_store(call: Authenticated, name: StoreName, drop_orphans: bool = False) -> Removed:
    """Remove a store with its items. The histories that it was built from stay."""
    stores.remove_store(call, name, drop_orphans=drop_orphans)
    return Removed(name)


@routes.post("/stores/{name}/rollback")
def roll_back(call: Authenticated, name: StoreName, dry_run: bool = False) -> rollbacks.RolledBack:
    """Go back to the store's previous generation."""
    return rebuilding.roll_back(call, name, dry_run=dry_run)


@routes.post("/stores/{name}/probes")
def add_probes(call: Authenticated, name: StoreName, body: NewProbes) -> results.ProbesAdded:
    """Add questions that the store should be able to answer."""
    return probes.add_probes(call, name, parse_probes(body.probes), replace=body.replace)


@routes.get("/stores/{name}/tags")
def list_tags(call: Authenticated, name: StoreName) -> TagList:
    """Name the tags of the store's probes and of its migrations'. Reports give only their ids."""
    return TagList(probes.list_tags(call, name))


def parse_probes(given: list[NewProbe]) -> list[tuple[str, Probe]]:
    """Return each probe after its place in the request, by which later errors name it."""
    parsed = []
    for number, new_probe in enumerate(given):
        try:
            probe = Probe.of(new_probe.model_dump())
        except ValueError as error:
            raise UsageError(f"A probe is not valid: {error}.") from None
        parsed.append((f"probes[{number}]", probe))
    return parsed
