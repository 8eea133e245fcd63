"""The embedding space in which a generation's notes or facts are searched. An index has its own, in its recipe."""

from dataclasses import asdict, dataclass

from sourcekeep.ledger.db.tables import Generation
from sourcekeep.repair.models.spaces import Space

_KEY = "item_space"  # in a generation's recipe, though it is no part of the fingerprint


@dataclass(frozen=True)
class ItemSpace:
    """Which embedder gave a generation's items their vectors, and in which space."""

    embedder: str
    space: Space
    complete: bool  # False if a repair left some items without vectors that a later one can give them


def of(generation: Generation | None) -> ItemSpace | None:
    """Return the space of a generation's notes or facts, or None if they have no vectors."""
    if generation is None or not generation.recipe.get(_KEY):
        return None
    stored = generation.recipe[_KEY]
    return ItemSpace(stored["embedder"], Space(**stored["space"]), stored["complete"])


def assign(generation: Generation, item_space: ItemSpace | None) -> None:
    """Write the space into a staged generation, which the caller must save."""
    generation.recipe[_KEY] = item_space and asdict(item_space)
