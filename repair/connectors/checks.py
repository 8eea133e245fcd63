"""The checks that several connectors make before they read or write."""

import re
from collections.abc import Callable, Collection, Sequence

from sourcekeep.plugins import PlaceError, Row

_MEM0_INTERNAL_SUFFIXES = ("migrations", "_entities")  # of the collections that mem0 keeps beside the memories
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32}")


def choose_collection(names: Collection[str], wanted: str | None) -> str:
    """Return the collection that the user named or, failing that, the only one that can hold memories."""
    candidates = [name for name in names if not name.endswith(_MEM0_INTERNAL_SUFFIXES)]
    if wanted is None and len(candidates) == 1:
        return candidates[0]
    if wanted is None or wanted not in names:
        listing = ", ".join(names) or "none"
        raise PlaceError(f"has these collections: {listing}", "name one with --collection")
    return wanted


def require_vectors(rows: Sequence[Row], dimensions: int) -> None:
    """Raise PlaceError unless every row has a vector of this size."""
    for row in rows:
        if row.vector is None or len(row.vector) != dimensions:
            raise PlaceError(f"was sent an item without a vector of {dimensions} dimensions")


def require_ids(rows: Sequence[Row], is_allowed: Callable[[str], bool], allowed: str) -> None:
    """Raise PlaceError if the place cannot take a row's id. `allowed` says which it takes, as in "UUIDs"."""
    refused = sum(not is_allowed(row.item.id) for row in rows)
    if refused:
        problem = f"takes only {allowed} as ids, and {refused:,} of the items have another id"
        raise PlaceError(problem, "name a new pgvector table or Chroma collection, which take any id")


def is_uuid(item_id: str) -> bool:
    """Tell whether an id is a UUID in lower case, with or without its hyphens."""
    return _UUID.fullmatch(item_id) is not None
