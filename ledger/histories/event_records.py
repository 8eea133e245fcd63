"""What importers and appends hand to the ledger: events on their way in, and word of histories to forget. No I/O."""

from dataclasses import dataclass

from sourcekeep.results import Skipped

# An event's role, speaker's name, text, claimed time and corrected id. Two events with one id must agree on these.
# It is a plain tuple because an import makes and hashes one for every event.
Content = tuple[str, str | None, str, float | None, str | None]

_SUB_AGENT_PREFIX = "agent-"


@dataclass(slots=True)
class Record:
    """An event on its way in."""

    where: str  # its place in the file or request, for messages
    subject: str
    history: str
    id: str | None
    role: str
    text: str
    original: bytes  # the JSON that it was read from, which must hold no other event's text
    format: str
    text_key: str | None = None  # the field of `original` that is exactly the text, which is then stored once
    name: str | None = None  # of the speaker
    time: float | None = None
    corrects: str | None = None  # the id of the event that it overrides
    also_about: tuple[str, ...] = ()
    generated: bool = False  # `history` is a digest of content, which is yet to be keyed.
    name_so_far: str | None = None  # that digest, had its chat ended with this event
    branch: str | None = None  # names the side branch that it is on; no part of its content, since that can change
    recurs: bool = False  # `id` is a digest of content, yet to be keyed, and the event comes again under later times.
    restates: bool = False  # Its text is drawn from the event that it corrects, so it must not outlive that event.
    # If it is an item correction, the ids of the item's events, which stay in view. An added item has none.
    corrects_item_of: tuple[str, ...] | None = None

    @property
    def corrected_ids(self) -> tuple[str, ...]:
        """The ids of the events that it overrides, whether as a whole or in one item."""
        if self.corrects is not None:
            return (self.corrects,)
        return self.corrects_item_of or ()

    @property
    def content(self) -> Content:
        """What is compared to tell a repeat of an event from a different one with the same id."""
        return self.role, self.name, self.text, self.time, self.corrects


@dataclass(frozen=True, kw_only=True)
class Withdrawn(Skipped):
    """A history that its user does not want remembered. That goes for what was imported of it earlier, too."""

    subject: str
    history: str


def is_abandoned(branch: str | None) -> bool:
    """Return whether an event on this branch was edited away, retried or rewound.

    A sub-agent's thread is not abandoned: it runs beside the main one, and not instead of it.
    """
    return branch is not None and not branch.startswith(_SUB_AGENT_PREFIX)
