"""Say what a person's export lacks, so that none passes for whole when it is not."""

from dataclasses import dataclass, field
from typing import Literal

from sourcekeep.results import OtherHistory

Reason = Literal["held", "other_people", "linked", "adopted", "outdated", "held_probes", "unreadable"]


@dataclass(frozen=True)
class Omission:
    """Something that is kept about a person, and that their export leaves out."""

    reason: Reason
    message: str  # fit for the person to read
    events: int = 0
    items: int = 0


@dataclass
class Gaps:
    """What an export has left out so far."""

    unreadable: int = 0  # events and items
    held_events: int = 0
    held_items: int = 0
    held_probes: int = 0
    outdated_items: int = 0
    links_left: int = 0
    others: list[OtherHistory] = field(default_factory=list)
    adopted_stores: list[str] = field(default_factory=list)

    def explain(self) -> list[Omission]:
        """Return an omission for each kind of thing that was left out."""
        omissions = []
        if self.held_events or self.held_items:
            message = "Data that is kept only under a legal hold, or until a deferred erasure, is not included."
            omissions.append(Omission("held", message, events=self.held_events, items=self.held_items))
        if self.others:
            message = "Other people's histories that are also about this person are listed, without their content."
            omissions.append(Omission("other_people", message, events=sum(history.events for history in self.others)))
        if self.links_left:
            omissions.append(Omission("linked", "Data under other subjects of the same person is not included."))
        for store in self.adopted_stores:
            message = f"The store '{store}' is kept outside Sourcekeep, and its own items are not included."
            omissions.append(Omission("adopted", message))
        if self.outdated_items:
            message = "Items that were drawn from events since corrected or withdrawn are not included."
            omissions.append(Omission("outdated", message, items=self.outdated_items))
        if self.held_probes:
            omissions.append(Omission("held_probes", "Test questions that rest on held data are not included."))
        if self.unreadable:
            omissions.append(Omission("unreadable", f"Of the events and items, {self.unreadable:,} did not open."))
        return omissions
