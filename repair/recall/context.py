"""Frame ranked items for a prompt: within a budget of tokens, and so that stored text cannot pose as instructions."""

import json
from collections.abc import Sequence

import regex

from sourcekeep import results
from sourcekeep.errors import UsageError
from sourcekeep.ledger.histories.recalled import CLOSING, OPENING
from sourcekeep.results import Context

_UNSAFE = regex.compile(
    r"[<>\[\]`]"  # could close the frame, or imitate a chat template's markers
    r"|[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]"  # could start a line, or hide text
    r"|#(?=#)"  # could pass for a heading
    r"|(?<=(?i:system|assistant|human|user|developer) ?):"  # could pass for the start of a turn
)
_PIECE = regex.compile(
    r" ?(?=[A-Za-z]{0,3}[aeiouy])(?:(?<!\w)\p{Lu}?[a-z]{1,4}|[a-z]{1,3})"  # about a syllable
    r"| ?[a-z]"
    r"|.",
    regex.DOTALL,
)


def frame(ranked: Sequence[results.Item], max_tokens: int) -> Context:
    """Return the items that fit in `max_tokens`, best first, each as a line of JSON between fixed markers."""
    items, tokens = fit(ranked, max_tokens)
    sources = [source for item in items for source in item.sources]
    return Context(
        context=OPENING + "".join(map(_line, items)) + CLOSING,
        tokens=tokens,
        items=len(items),
        left_out=len(ranked) - len(items),
        sources=list(dict.fromkeys(sources)),
    )


def fit(ranked: Sequence[results.Item], max_tokens: int) -> tuple[list[results.Item], int]:
    """Return the items that a frame of `max_tokens` has room for, and the tokens that it then takes."""
    used = estimate_tokens(OPENING + CLOSING)
    if used > max_tokens:
        raise UsageError(f"The frame alone takes {used} tokens.", "allow more tokens")

    items = []
    for item in ranked:
        size = estimate_tokens(_line(item))
        if used + size <= max_tokens:
            used += size
            items.append(item)
    return items, used


def estimate_tokens(text: str) -> int:
    """Count a token for each syllable, and for each byte of anything else. That is more than common tokenizers make."""
    return sum(1 if piece.isascii() else len(piece.encode()) for piece in _PIECE.findall(text))


def _line(item: results.Item) -> str:
    record = {"date": item.time[:10], "from": item.speaker, "text": item.text}
    if item.status != "current":
        record["status"] = item.status
    line = json.dumps(record, ensure_ascii=False, separators=(",", ":"))
    return _UNSAFE.sub(_json_escape, line) + "\n"


def _json_escape(match: regex.Match[str]) -> str:
    """Spell a character as JSON's escapes do, with one for each of its UTF-16 code units."""
    code_units = match[0].encode("utf-16-be").hex(" ", 2).split()
    return "".join(f"\\u{unit}" for unit in code_units)
