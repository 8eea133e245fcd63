"""Whether a text holds an answer, and whether a reader's reply gives it. No model judges.

Case, and the spelling of numbers, amounts and dates, do not matter. Codes and signs must be exact.
"""

import regex

from sourcekeep.repair.text.values import Contents, Value, find_values
from sourcekeep.repair.text.words import words

_SIGNED = regex.compile(r"(?<!\w)[-+−]\d[\d.,]*(?<![.,])|\w+[-+#]+(?![\w#+-])")


def holds(text: str, answer: str) -> bool:
    contents, values, rest = Contents(text), find_values(answer), answer
    for value in reversed(values):
        rest = rest[: value.start] + "\0" + rest[value.end :]
    phrases = [phrase for phrase in rest.split("\0") if any(map(str.isalnum, phrase))]
    said = bool(values or phrases) and all(map(contents.has, values)) and all(map(contents.has_phrase, phrases))
    return said and _signs(answer) <= _signs(text)


def gives(reply: str, question: str, answer: str) -> bool:
    """A reply that denies the answer, or offers others beside it, has not given it."""
    said, wanted = " ".join(words(reply)), " ".join(words(answer))
    if wanted in ("yes", "no"):
        return said.split()[:1] == [wanted] and not said.startswith(("no idea", "no record", "no information"))
    denied = regex.search(rf"\b(?:not|never|(?:is|was|are|were)n t) {regex.escape(wanted)}\b", said)
    negated = any(sign[1:] == answer.strip() for sign in _signs(reply) if sign[0] == "-")
    return holds(reply, answer) and not (denied or negated or _has_rival(reply, question, answer))


def _has_rival(reply: str, question: str, answer: str) -> bool:
    """Another code always is one. Other values come up in a plain sentence, so they are only after an "or"."""
    known = {value.key for value in find_values(f"{question}\n{answer}")}
    kinds = {value.kind for value in find_values(answer)} or {"name"}
    hedged = "or" in words(reply) and "or" not in words(answer)

    def competes(value: Value) -> bool:
        return hedged or (value.kind == "code" and not value.key.isalpha())

    return any(value.kind in kinds and value.key not in known and competes(value) for value in find_values(reply))


def _signs(text: str) -> set[str]:
    return {each.replace("−", "-").casefold() for each in _SIGNED.findall(text)}
