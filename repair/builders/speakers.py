"""Decide whom a statement is about when it names nobody."""

import regex

from sourcekeep.repair.builders.kg_schema import USER
from sourcekeep.repair.builders.passages import Passage

_ABOUT_ONESELF = regex.compile(r"\b(?:[Mm]y|I am|I['’]m|I (?:live|work|prefer)|[Oo]ur|(?:call|reach) me)\b")
_FIRST_PERSON = regex.compile(r"\b(?:I|[Ww]e)\b")
_SECOND_PERSON = regex.compile(r"(?i)\byour?\b")


def implied_subject(passage: Passage) -> str | None:
    """Return whom the passage is about: USER, a speaker's name, or None if that cannot be told.

    What others say of themselves is not about the user.
    """
    event = passage.event
    if event.role == "user" and not (passage.in_group and event.name):
        return USER

    line = passage.line
    if _ABOUT_ONESELF.search(line):
        if event.role in ("user", "assistant"):
            return event.name
        return None

    about_listener = _SECOND_PERSON.search(line)
    if event.role == "user":
        return None if about_listener else event.name
    is_named_assistant = event.role == "assistant" and event.name
    if is_named_assistant and _FIRST_PERSON.search(line) and not about_listener:
        return event.name
    return USER
