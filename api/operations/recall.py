"""Operations that read a store's items. Each read goes into the audit trail."""

from collections import defaultdict
from collections.abc import Sequence

from sourcekeep.api.operations.calls import Call, Permitted, asks_as_it_goes, operation
from sourcekeep.repair.adoption import adopted_items
from sourcekeep.repair.adoption.adopted_items import AdoptedItems
from sourcekeep.repair.operations import comparisons, differences
from sourcekeep.repair.operations.differences import Comparison
from sourcekeep.repair.recall import listing
from sourcekeep.repair.recall import search as searching
from sourcekeep.repair.recall.search import Hits, Query, ReplySize, SearchOptions
from sourcekeep.repair.recall.views import ItemPage, Neighbour, SubjectMemory
from sourcekeep.results import Context, Difference, Fidelity


@operation("items.read", each_class=True)
def list_items(
    call: Permitted,
    store: str,
    subject: str | None = None,
    *,
    everything: bool = False,
    after: int = -1,
    limit: int | None = None,
) -> ItemPage:
    """Return one page of the items that fit under the store's size cap or, with `everything`, of all."""
    return listing.list_items(
        call.runtime, call.permit, store, subject, everything=everything, after=after, limit=limit
    )


@operation("items.read", each_class=True)
def compare_generations(call: Permitted, store: str, asked: Comparison, subject: str | None = None) -> Difference:
    """Return one page of the items that only one of two generations gives its readers."""
    return differences.compare(call.runtime, call.permit, store, subject, asked)


@operation("items.read", each_class=True)
def items_in_every_store(call: Permitted, subject: str, limit: int) -> SubjectMemory:
    """Return the first page of what each store holds about a subject."""
    return listing.items_in_every_store(call.runtime, call.permit, subject, limit)


@operation("items.read", each_class=True)
def list_links(
    call: Permitted, store: str, subject: str | None = None, *, after: int = -1, limit: int | None = None
) -> AdoptedItems:
    """Return one page of an adopted store's own items, each with its link to source."""
    return adopted_items.list_links(call.runtime, call.permit, store, subject, after=after, limit=limit)


@operation("items.read", each_class=True)
def show_fidelity(call: Permitted, store: str, subject: str | None = None) -> Fidelity:
    """Return the last drill's fidelity by subject, with the adopted items that did not come back."""
    return comparisons.show(call.runtime, call.permit, store, subject)


@operation("items.read", each_class=True)
def look_up(call: Permitted, store: str, entity: str, subject: str | None = None, hops: int = 2) -> list[Neighbour]:
    """Return a graph's facts within some hops of an entity."""
    return listing.look_up(call.runtime, call.permit, store, entity, subject, hops)


@asks_as_it_goes("search")
def search(call: Call, store: str, queries: Sequence[Query], options: SearchOptions) -> list[Hits]:
    """Return the hits of each query, in order. Policy is asked about each subject that they name."""
    positions_by_subject: dict[str | None, list[int]] = defaultdict(list)
    for position, query in enumerate(queries):
        positions_by_subject[query.subject].append(position)

    hits_by_position: dict[int, Hits] = {}
    reply_size = ReplySize(options.max_bytes)
    for subject, positions in positions_by_subject.items():
        texts = [queries[position].text for position in positions]
        hits = _search_subject(call, store, subject, texts, options, reply_size)
        hits_by_position.update(zip(positions, hits, strict=True))
    return [hits_by_position[position] for position in range(len(queries))]


@operation("search", each_class=True)
def _search_subject(
    call: Permitted, store: str, subject: str | None, texts: list[str], options: SearchOptions, size: ReplySize
) -> list[Hits]:
    return searching.search(call.runtime, call.permit, store, subject, texts, options, size)


@operation("search", each_class=True)
def context(
    call: Permitted, store: str, query: str, subject: str | None, options: SearchOptions, max_tokens: int
) -> Context:
    """Return as many of the best hits as fit the budget, framed as data for a prompt."""
    return searching.recall(call.runtime, call.permit, store, Query(query, subject), options, max_tokens)
