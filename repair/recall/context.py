"""Ranked memory for a prompt: within a token budget, and framed so that stored text cannot pose as instructions."""

import json
from collections.abc import Sequence

import regex

from sourcekeep import results
from sourcekeep.errors import UsageError
from sourcekeep.ledger.histories.recalled import CLOSING, OPENING
from sourcekeep.results import Context

# Whatever could close the frame, start a line, imitate a chat template's markers or hide text.
_UNSAFE = regex.compile(r"[<>\[\]`\p{Cc}\p{Cf}\p{Zl}\p{Zp}]|#(?=#)|(?<=(?i:system|assistant|human|user|developer) ?):")
_PIECE = regex.compile(r" ?(?=[A-Za-z]{0,3}[aeiouy])(?:(?<!\w)\p{Lu}?[a-z]{1,4}|[a-z]{1,3})| ?[a-z]|.", regex.DOTALL)


def estimate_tokens(text: str) -> int:
    """A syllable, or else each byte, counts as a token. That is more than common tokenizers make."""
    return sum(1 if piece.isascii() else len(piece.encode()) for piece in _PIECE.findall(text))


def frame(ranked: Sequence[results.Item], max_tokens: int) -> Context:
    used = estimate_tokens(OPENING + CLOSING)
    if used > max_tokens:
        raise UsageError(f"The frame alone takes {used} tokens.", "allow more tokens")
    lines, sources = [], []
    for item in ranked:
        line = _line(item)
        if used + (size := estimate_tokens(line)) <= max_tokens:
            used += size
            lines.append(line)
            sources += item.sources
    return Context(
        OPENING + "".join(lines) + CLOSING, used, len(lines), len(ranked) - len(lines), list(dict.fromkeys(sources))
    )


def _line(item: results.Item) -> str:
    record = {"date": item.time[:10], "from": item.speaker, "text": item.text}
    record |= {"status": item.status} if item.status != "current" else {}
    text = json.dumps(record, ensure_ascii=False, separators=(",", ":"))
    return (
        _UNSAFE.sub(
            lambda match: "".join(f"\\u{unit:04x}" for unit in memoryview(match[0].encode("utf-16")[2:]).cast("H")),
            text,
        )
        + "\n"
    )
