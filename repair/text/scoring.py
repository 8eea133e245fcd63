"""Decide whether a text contains an answer, and whether a reader's reply gives it. No model judges.

Case, and the spelling of numbers, amounts and dates, do not matter. Codes and signs must be exact.
"""

import regex

from sourcekeep.repair.text.values import Contents, Value, find_values
from sourcekeep.repair.text.words import words

# A number with a sign before it, as in "-5", or a word with signs after it, as in "C++" and "A-".
_SIGNED_TERM = regex.compile(r"(?<!\w)[-+−]\d[\d.,]*(?<![.,])|\w+[-+#]+(?![\w#+-])")
_DOES_NOT_KNOW = ("no idea", "no record", "no information")


def contains_answer(text: str, answer: str) -> bool:
    """Return whether the text has every value, phrase and sign of the answer. An empty answer is in no text."""
    values = find_values(answer)
    phrases = _phrases_between(values, answer)
    if not values and not phrases:
        return False
    contents = Contents(text)
    if not all(map(contents.has, values)):
        return False
    if not all(map(contents.has_phrase, phrases)):
        return False
    return _signed_terms(answer) <= _signed_terms(text)


def gives_answer(reply: str, question: str, answer: str) -> bool:
    """Return whether the reply contains the answer, without denying it or offering another beside it."""
    reply_words = " ".join(words(reply))
    answer_words = " ".join(words(answer))
    if answer_words in ("yes", "no"):
        first_word = reply_words.partition(" ")[0]
        return first_word == answer_words and not reply_words.startswith(_DOES_NOT_KNOW)

    denial = rf"\b(?:not|never|(?:is|was|are|were)n t) {regex.escape(answer_words)}\b"
    if regex.search(denial, reply_words):
        return False
    if f"-{answer.strip()}" in _signed_terms(reply):
        return False
    return contains_answer(reply, answer) and not _offers_alternative(reply, question, answer)


def _phrases_between(values: list[Value], text: str) -> list[str]:
    """Return the stretches of words that remain when the values are cut out of the text."""
    for value in reversed(values):
        text = text[: value.start] + "\0" + text[value.end :]
    return [phrase for phrase in text.split("\0") if any(map(str.isalnum, phrase))]


def _offers_alternative(reply: str, question: str, answer: str) -> bool:
    """Return whether the reply has another value of the answer's kind that competes with the answer.

    Another code always competes. Other values come up in any plain sentence, so they compete only beside an "or".
    """
    expected_keys = {value.key for value in find_values(f"{question}\n{answer}")}
    answer_kinds = {value.kind for value in find_values(answer)} or {"name"}
    hedges = "or" in words(reply) and "or" not in words(answer)
    for value in find_values(reply):
        if value.kind not in answer_kinds or value.key in expected_keys:
            continue
        is_code = value.kind == "code" and not value.key.isalpha()
        if hedges or is_code:
            return True
    return False


def _signed_terms(text: str) -> set[str]:
    return {term.replace("−", "-").casefold() for term in _SIGNED_TERM.findall(text)}
