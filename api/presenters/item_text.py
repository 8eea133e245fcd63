"""A store's items, as they are listed and as searches find them."""

from typing import TYPE_CHECKING

from sourcekeep.api.presenters.layout import Verbatim, block, count, one_line, one_per_line, table
from sourcekeep.ledger.base.suggestions import name_tenant
from sourcekeep.results import Difference, Fidelity, GenerationName, Item, Source

if TYPE_CHECKING:
    from sourcekeep.repair.adoption.adopted_items import AdoptedItems
    from sourcekeep.repair.recall.search import Hits, Query
    from sourcekeep.repair.recall.views import ItemPage, LeftOut, Neighbour


def items(page: "ItemPage") -> str:
    """List the items of a store's active generation, or of its copy."""
    if page.is_of_copy:
        origin = "its copy"
    elif page.generation is None:
        return block(f"{page.store} has not been built yet", f"Next: sourcekeep repair {page.store}")
    else:
        origin = f"generation {page.generation} by {page.writer}"
    headline = f"{page.store}, {origin}: {count(len(page.items), 'item')}"
    return Verbatim(block(headline, *map(_item, page.items), *left_out(page.did_not_fit)))


def difference(compared: Difference, tenant: str) -> str:
    """List the items that a generation removes and adds, each subject's together."""
    headline = (
        f"{compared.store}, from {_generation(compared.from_generation)} to {_generation(compared.to_generation)}: "
        f"{compared.total_added:,} added, {compared.total_removed:,} removed, {compared.unchanged:,} unchanged"
    )
    signed = [("-", item) for item in compared.removed] + [("+", item) for item in compared.added]
    signed.sort(key=lambda change: change[1].sources[0].subject)
    lines = [f"{sign} {_item(item)}" for sign, item in signed]
    if compared.to_generation == "waiting":
        activation = f"sourcekeep store activate {compared.store} --waiting-id {compared.waiting_id}"
        lines.append(f"Next: {name_tenant(activation, tenant)}")
    return Verbatim(block(headline, *lines))


def _generation(name: GenerationName | None) -> str:
    if name is None:
        return "nothing"
    if name == "waiting":
        return "the waiting generation"
    return f"generation {name}"


def item_warnings(page: "ItemPage", store: str) -> list[str]:
    """Return a warning for each way in which a listing is not all that the store holds."""
    warnings = []
    if page.did_not_fit.items:
        notes = count(page.did_not_fit.items, "note")
        warnings.append(f"The store's size cap leaves out {notes}. --all lists every one.")
    if page.is_of_copy:
        warnings.append(f"{store} is adopted. These are the items of its copy.")
    elif page.adopted:
        warnings.append(
            f"{store} is adopted. These are the items built here; for its own: sourcekeep store links {store}"
        )
    if page.damaged:
        warnings.append(
            block(f"WARNING: {count(page.damaged, 'item')} did not open.", f"Next: sourcekeep repair {store}")
        )
    return warnings


def left_out(notes: "LeftOut") -> list[str]:
    """Return a line on the notes that the store's size cap leaves out, or no line if all fit."""
    if not notes.items:
        return []
    return [f"{count(notes.items, 'note')} did not fit under --max-bytes, {notes.with_facts:,} of them with facts."]


def hits(result: "Hits") -> str:
    """List the hits of one query, each after its score."""
    lines = [f"{hit.score:6.2f}  {_item(hit)}" for hit in result.hits]
    return Verbatim(one_per_line(lines) or "Nothing matches.")


def hits_by_query(queries: "list[Query]", results: "list[Hits]") -> str:
    """List each query with its hits."""
    paragraphs = [f"{one_line(query.text)}\n{hits(result)}" for query, result in zip(queries, results, strict=True)]
    return Verbatim("\n\n".join(paragraphs))


def neighbours(facts: "list[Neighbour]") -> str:
    """List the facts around an entity, each after its distance in hops."""
    lines = [f"{fact.hops}  {_item(fact)}" for fact in facts]
    return Verbatim(one_per_line(lines) or "No fact names that entity.")


def links(page: "AdoptedItems") -> str:
    """Tabulate an adopted store's own items, each with its kind of link to source."""
    rows = [(item.link, item.id, item.subject, item.text) for item in page.items]
    return table(["LINK", "ITEM", "SUBJECT", "TEXT"], rows, "It holds no items.")


def _item(item: Item) -> str:
    """Return a line such as `Lives in Leiden.  [quote, orphan; ada/ticket-41/3 +2]`."""
    labels = [item.origin]
    if item.orphan:
        labels.append("orphan")
    if item.status != "current" and not item.fact:
        labels.append(item.status)

    return f"{one_line(item.text)}  [{', '.join(labels)}; {_citation(item.sources)}]"


def _citation(sources: list[Source]) -> str:
    """Name the first source, and count the others. An item of a copy may have none."""
    if not sources:
        return "no source"
    first, *others = sources
    citation = f"{first.subject}/{first.history}/{first.id}"
    if others:
        citation += f" +{len(others)}"
    return citation


def fidelity(comparison: Fidelity) -> str:
    """List each subject's fidelity, with the items that would not come back."""
    if comparison.compared_at is None:
        return f"No drill has compared {comparison.store} with a rebuild. Try: sourcekeep drill {comparison.store}"

    lines = []
    for each in comparison.subjects:
        lines.append(f"{each.subject or '(no subject)'}: {each.value:.0%} of {count(each.of, 'item')}")
        lines += [f"  would not come back: {item.text}" for item in each.missing]
    return Verbatim(block(f"{comparison.store}: as the drill of {comparison.compared_at} found", *lines))
