"""Give a model room to reason. Most providers count that against a reply's limit, which is sized for the answer."""

import re
import threading
from dataclasses import replace

from sourcekeep.repair.models.protocols import Reply

_ROOMS = (1000, 4000, 16_000)  # tokens, each tried once the one before has proved too small
_THOUGHTS = re.compile(r"\s*<think>.*?(?:</think>\s*|\Z)", re.DOTALL)


class RoomToThink:
    """The tokens that are added to the limit of each reply. Unless they are `declared`, they grow from none."""

    def __init__(self, declared: int | None):
        self.tokens = declared or 0
        self._may_grow = declared is None
        self._lock = threading.Lock()

    def outgrow(self, tokens: int) -> None:
        """Note that the model needs more room than this, and give it that if there is more to give."""
        larger = next((room for room in _ROOMS if room > tokens), tokens)
        with self._lock:
            if self._may_grow:
                self.tokens = max(self.tokens, larger)


def without_thoughts(reply: Reply) -> Reply:
    """Return the reply without the reasoning that some models put at the start of their text."""
    thoughts = _THOUGHTS.match(reply.text)
    if thoughts is None:
        return reply
    return replace(reply, text=reply.text[thoughts.end() :], has_thought=True)


def ran_out_while_thinking(reply: Reply, answer_tokens: int) -> bool:
    """Return whether a reply was cut off before its answer had taken the tokens that were meant for that."""
    if reply.finished or reply.filtered:
        return False
    if not reply.text:  # Some providers show no other sign of reasoning.
        return True
    return reply.has_thought and estimate_tokens(reply.text) < answer_tokens


def estimate_tokens(text: str) -> int:
    """Return about how many tokens a text has, where no tokenizer is at hand."""
    return len(text.encode()) * 2 // 7 + 1  # about three and a half bytes to a token
