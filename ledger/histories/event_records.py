"""What importers and appends hand to the ledger: events on their way in, and word of histories to forget. No I/O."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sourcekeep.results import Skipped

# An event's role, speaker's name, text, claimed time and corrected id. Two events with one id must agree on these.
# It is a plain tuple because an import makes and hashes one for every event.
Content = tuple[str, str | None, str, float | None, str | None]

# The format of LangGraph's messages. An import dates one by its checkpoint, and capture by its own clock.
CHECKPOINTS = "langgraph"

_SUB_AGENT_PREFIX = "agent-"

# In a former reading, it stands for a --subject that was given then, and is not known now.
UNSTATED_SUBJECT = "\0"

# The formats that take any file with a list of messages.
GENERAL_FORMATS = frozenset({"openai", "anthropic", "sharegpt", "langchain"})


class Said(NamedTuple):
    """The text of a record or an event, and the JSON that it was read from."""

    text: str
    original: bytes


class Origin(NamedTuple):
    """Where else the ledger may have a turn that several files repeat, as a fork repeats its parent's.

    Such a turn is recorded only if none of those places holds it or has lost it to a deletion.
    """

    # The other copy is dated within these bounds. Without them, only the named histories are searched.
    earliest: float = -math.inf
    latest: float = math.inf

    # It may be known by an id.
    shared_id: str | None = None  # the id that it has in any other history
    former_id: str | None = None  # the id that an earlier release gave it in its own history

    # It may be known by its text.
    histories: tuple[str, ...] = ()  # where to look
    nearby: float | None = None  # Look in the subject's other histories too, within so many seconds of its time.
    format: str | None = None  # Only events of this format are compared.
    resembles: Callable[[Said, Said], bool] | None = None  # whether a record and an event are one turn in other words
    timed_id: str | None = None  # The copy's id is this and then its whole second, so it is known even once deleted.

    is_original: bool = False  # It was first said here, so it has precedence over the copies in its own batch.
    attached: bool = False  # It is not looked for, but fares as the record before it does.


class Occasion(NamedTuple):
    """The trace that brought a message which is known by its words. ledger/ingest/occasions.py chooses its id."""

    trace: str
    is_newest: bool  # It was said in this trace, and not only repeated as history.
    first_id: str  # its id if it is the first event with these words
    own_id: str  # its id if another trace has had them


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
    occasion: Occasion | None = None  # of one that recurs
    restates: bool = False  # Its text is drawn from the event that it corrects, so it must not outlive that event.
    # If it is an item correction, the ids of the item's events, which stay in view. An added item has none.
    corrects_item_of: tuple[str, ...] | None = None
    # When its chat began or, if the file does not say, the chat's only date. It stands in for a missing `time`.
    # It is no part of the content, since a later export may move it.
    chat_time: float | None = None
    origin: Origin | None = None
    former_subject: str | None = None  # the other subject that an earlier release would have recorded it under
    former: Sequence["Record"] = ()  # what the release of storage format 1 made of its file, since the last record
    whole_chat: bool = False  # Its file gives all of its chat, so what a later file lacks or rewords was edited away.
    edited: bool = False  # Its file says that it was reworded, so another wording under its id was edited away.
    first_wording: bool = False  # Its file says that it never was, so another wording under its id has replaced it.

    @property
    def best_time(self) -> float | None:
        """Its own time or, if it has none, its chat's."""
        if self.time is None:
            return self.chat_time
        return self.time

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
    return branch is not None and not is_sub_agents(branch)


def is_sub_agents(branch: str | None) -> bool:
    """Return whether a branch is a sub-agent's thread."""
    return branch is not None and branch.startswith(_SUB_AGENT_PREFIX)
