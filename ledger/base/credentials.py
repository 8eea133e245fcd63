"""Find and mask credentials in text: keys, tokens, private keys, passwords in URLs and card numbers.

Kingfisher's rules know some hundreds of kinds of key. Only its scanner is used, which never reaches the network.
credential_rules.py fills its gaps. Most text has nothing that could be a key, and does not even load the scanner.
"""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from sourcekeep.ledger.base import credential_rules

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

MARK = "[masked]"

_TOKEN_CHARACTERS = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_+/=-"
_AS_TOKENS = bytes(ord("x") if byte in _TOKEN_CHARACTERS else ord(" ") for byte in range(256))
_LONG_TOKEN = b"x" * 16
_UNBROKEN = re.compile(rb"[A-Za-z0-9]{12,}")

_ESCAPE = re.compile(r'\\\\{0,7}(?:[nrt"/]|u[0-9a-fA-F]{4})')  # as in a tool call, or in JSON within JSON
_TYPESET_SPACE = re.compile("[\xa0\u2009\u202f]")
# The scanner expects a key to end as it would in code, and not at a sentence's punctuation or in another script.
_PUNCTUATION = b",()<>*|]}!?\0\r"  # A question mark also stands for each character that is not ASCII.
_WITHOUT_PUNCTUATION = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))
_FULL_STOP = re.compile(rb"\.(?![A-Za-z0-9_-])")
_BEFORE_JSON_VALUE = re.compile(r'[^\\]": ?$')
_FRAGMENT = re.compile(r"[A-Za-z0-9+/=_-]{12,}")

# The scanner takes quadratic time over private keys that never end, so it is given a long text in windows.
_WINDOW = 16_000
_OVERLAP = 2000

_loading = threading.Lock()


class Span(NamedTuple):
    """Where in a text a credential is."""

    start: int
    end: int


def find(text: str) -> list[Span]:
    """Return the places of the text's credentials, in order. They do not overlap."""
    plain = text
    if "\\" in text:
        plain = _ESCAPE.sub(_unescape_in_place, text.replace('\\"', '""'))  # The commonest is done at once.
    if not text.isascii():
        plain = _TYPESET_SPACE.sub(" ", plain)
    encoded = plain.encode("ascii", "replace")
    has_long_token = _LONG_TOKEN in encoded.translate(_AS_TOKENS)
    sketch = credential_rules.sketch(encoded)
    if not has_long_token and not any(map(sketch.__contains__, credential_rules.SHORT_HINTS)):
        return []

    spans = []
    for rule in credential_rules.RULES:
        if (has_long_token or not rule.needs_long_token) and any(map(sketch.__contains__, rule.hints)):
            spans += [Span(*match.span("secret")) for match in rule.pattern.finditer(plain) if rule.confirms(match)]
    if has_long_token and not all(map(_is_word, _UNBROKEN.findall(encoded))):
        spans += _scan(encoded)
    return _merge(spans)


def mask(text: str) -> str:
    """Return the text with a mark in place of each credential."""
    return replace_spans(text, find(text))


def replace_spans(text: str, spans: Sequence[Span]) -> str:
    """Return the text with a mark in place of each span. A number in JSON becomes a string, so the JSON stays valid."""
    if not spans:
        return text
    pieces = []
    done = 0
    for start, end in spans:
        is_json_number = text[start:end].isdigit() and _BEFORE_JSON_VALUE.search(text[max(0, start - 4) : start])
        pieces += [text[done:start], f'"{MARK}"' if is_json_number else MARK]
        done = end
    return "".join(pieces) + text[done:]


def blank_spans(text: str, spans: Sequence[Span]) -> str:
    """Mask the spans, with each mark cut or padded to its span's length, so that all else keeps its offsets."""
    pieces = []
    done = 0
    for start, end in spans:
        length = end - start
        pieces += [text[done:start], MARK[:length].ljust(length)]
        done = end
    return "".join(pieces) + text[done:]


def mask_stretch(text: str, spans: Iterable[Span], start: int, end: int) -> str:
    """Return a stretch of the text, with a mark for each of the text's spans that lies even partly within it."""
    overlapping = [span for span in spans if span.start < end and span.end > start]
    within = [Span(max(span.start, start) - start, min(span.end, end) - start) for span in overlapping]
    return replace_spans(text[start:end], within)


def mask_derived(text: str, known: Sequence[str]) -> str:
    """Mask a text that was drawn from one with the `known` credentials. It may have a part of one, or no label."""

    def mask_fragment(fragment: re.Match[str]) -> str:
        return MARK if any(fragment[0] in credential for credential in known) else fragment[0]

    text = mask(text)
    if not known:
        return text
    for credential in filter(text.__contains__, known):
        text = re.sub(rf"(?<![A-Za-z0-9\[]){re.escape(credential)}(?![A-Za-z0-9])", MARK, text)
    return _FRAGMENT.sub(mask_fragment, text)


def mask_json(value: Any, found: list[str], label: str = "") -> Any:
    """Return a JSON value with its credentials masked, and add each of them to `found`. `label` is the value's key."""
    if isinstance(value, dict):
        return {mask_json(key, found): mask_json(member, found, key) for key, member in value.items()}
    if isinstance(value, list):
        return [mask_json(member, found, label) for member in value]
    if not isinstance(value, str | int):
        return value

    prefix = f"{label}: "  # A key such as "api_key" may be all that gives its value away.
    labelled = f"{prefix}{value}"
    spans = [span for span in find(labelled) if span.end > len(prefix)]
    if not spans:
        return value
    found += [labelled[start:end] for start, end in spans]
    return mask_stretch(labelled, spans, len(prefix), len(labelled))


def load_scanner() -> "Scanner":
    """Return the scanner. Compiling its rules takes seconds, so Kingfisher keeps them in the user's cache folder."""
    with _loading:
        return _scanner()


@cache
def _scanner() -> "Scanner":
    from kingfisher_sdk import Scanner

    return Scanner(base64=False)


def _is_word(run: bytes) -> bool:
    return run.isalpha() and run[1:].islower()


def _scan(encoded: bytes) -> Iterator[Span]:
    """Yield what the scanner finds. `encoded` has one byte for each character, so its offsets fit the text."""
    as_code = _FULL_STOP.sub(b" ", encoded.translate(_WITHOUT_PUNCTUATION))
    for offset in range(0, len(as_code), _WINDOW):
        for finding in load_scanner().scan(as_code[offset : offset + _WINDOW + _OVERLAP]):
            if finding.visible and MARK[:-1] not in finding.secret:  # An invisible one is a name or host beside a key.
                location = finding.location
                yield Span(offset + location["start_offset"], offset + location["end_offset"])


def _unescape_in_place(escape: re.Match[str]) -> str:
    """Return what an escape stands for, as far as the rules care, in just as many characters."""
    written = escape[0]
    if written.endswith("/"):
        return "/" * len(written)
    if written.endswith('"'):
        return '"' * len(written)
    return " " * len(written)


def _merge(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for span in sorted(spans):
        if merged and span.start < merged[-1].end:
            merged[-1] = Span(merged[-1].start, max(merged[-1].end, span.end))
        else:
            merged.append(span)
    return merged
