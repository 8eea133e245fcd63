"""Follow what Gemini CLI does to its list of messages, to tell which of them the person took back.

The list is what the model is shown, so leaving it does not always mean that a message was taken back:
- A rewind takes back a message and all after it.
- When a new list lacks a prompt, as after a cancelled request, that prompt and its answers were taken back.
- When a summary takes the place of old messages, or the oldest are trimmed, they were still said and stay live.
- When the whole list is written again under new ids, the new messages are copies, and the old ones stay live.
"""

from collections import defaultdict
from dataclasses import dataclass

_REWRITE_SECONDS = 5  # A list whose messages were all written within this time was written in one go.


@dataclass(eq=False)
class Message:
    """What must be remembered of a message to place it."""

    id: str
    time: float | None
    words: int | None = None  # a hash of who spoke and of what they said, if the person or the model did
    is_prompt: bool = False
    is_summary: bool = False
    branch: str | None = None
    original: "Message | None" = None  # the message that it is a copy of


class Thread:
    """The messages of one session."""

    def __init__(self) -> None:
        self._live: list[Message] = []
        self._listed: dict[str, Message] = {}  # by id: those that the program would load

    def append(self, message: Message) -> None:
        """Add a message that has not been seen before."""
        self._live.append(message)
        self._listed[message.id] = message

    def rewind_to(self, message: Message) -> None:
        """Take back a message and all after it."""
        first = message.original or message
        if first not in self._live:
            return
        position = self._live.index(first)
        for rewound in self._live[position:]:
            rewound.branch = first.id
        del self._live[position:]
        self._listed = {id: listed for id, listed in self._listed.items() if not (listed.original or listed).branch}

    def remove(self, ids: set[str]) -> None:
        """Follow the removal of some messages from the list."""
        self.replace([message for message in self._listed.values() if message.id not in ids])

    def replace(self, kept: list[Message]) -> None:
        """Follow the replacement of the list by another, whose messages have all been appended at some time."""
        before = self._listed
        self._listed = {message.id: message for message in kept}
        dropped = [message for message in before.values() if message.id not in self._listed]
        if not dropped:
            return
        _mark_copies(kept, dropped)
        is_summarised = any(message.is_summary and not message.original for message in _after(dropped[0], before))
        if not is_summarised:
            surviving = {message.original or message for message in kept}
            gone = {message.original or message for message in dropped} - surviving
            self._take_back(gone, surviving)
        self._live = [message for message in self._live if not (message.branch or message.original)]

    def _take_back(self, gone: set[Message], surviving: set[Message]) -> None:
        """Put each prompt that is gone on a branch, with what followed it, unless it was trimmed from the start."""
        first_survivor = next((message for message in self._live if message in surviving and message.words), None)
        start = self._live.index(first_survivor) if first_survivor else 0
        branch = None
        for message in self._live[start:]:
            if message not in gone:
                branch = None
            elif message.is_prompt:
                branch = branch or message.id
            message.branch = branch


def _after(message: Message, listed: dict[str, Message]) -> list[Message]:
    messages = list(listed.values())
    return messages[messages.index(message) + 1 :]


def _mark_copies(kept: list[Message], dropped: list[Message]) -> None:
    """If the kept messages were written in one go, link each to the latest dropped one that says the same."""
    spoken = [message for message in kept if message.words]
    times = [message.time for message in spoken if message.time is not None]
    if not times or max(times) - min(times) > _REWRITE_SECONDS:
        return
    by_words = defaultdict(list)
    for message in dropped:
        by_words[message.words].append(message.original or message)
    for message in reversed(spoken):
        if by_words[message.words] and not message.original:
            message.original = by_words[message.words].pop()
