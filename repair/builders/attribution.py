"""Decide which speaker a writer's note is about, and which passages can bear out a note about them."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from sourcekeep.repair.builders.analysis import Source, Text
from sourcekeep.repair.builders.passages import Passage
from sourcekeep.repair.text.terms import terms
from sourcekeep.repair.text.words import words

_ROLES = {"user": "user", "customer": "user", "assistant": "assistant", "agent": "assistant"}
_ROLE_MENTION = regex.compile(r"(?i)(?:^|\bthe )(user|customer|assistant|agent)\b(?! (?:id|name|number|service)\b)")
_FIRST_PERSON = regex.compile(r"(?i)\b(?:I|me|my|mine|we|us|our)\b")
_SECOND_PERSON = regex.compile(r"(?i)\byour?\b")
_TO_LISTENER = regex.compile(
    r"(?i)\b(?:your|you(?:['’](?:re|ve)| are| were| have| had| did| got| must| \w+ed))\b|^(?:\w+[,!] )*you\b(?! know)"
    r"|\b(?:congrat\w+|good luck|(?:glad|sorry|great|happy) to hear)\b"
)
_ABOUT_ONESELF = regex.compile(r"(?i)\b(?:my|I(?: am|['’]m| live| work| prefer| like| love))\b")
_BELONGING = regex.compile(
    r"(?:the )?\w+(?:['’]s? | (?:on|for|about|in) (?=his|her|their|\w+ing))(.*?)(?:[,;.]| and | but |$)"
)
REPORTS_SPEECH = regex.compile(
    r"(?i)\b(?:sa(?:ys|id)|t(?:ells|old)|th(?:inks|ought)|(?:ask|suggest|recommend|advis|encourag|offer|believ|express"
    r"|mention|confirm|want|request|prais|agree|acknowledg|inform|explain|appreciat|admir|inquir|curious|interested)\w*)\b"
)


class Subject(NamedTuple):
    """The speaker whom a note is about."""

    who: str  # a speaker's name, or else a role
    addresses_other: bool  # whether the note tells what they said to someone, or of someone else who is there
    terms_of_other: frozenset[str]  # for what the note says is another speaker's, as in "admires Ana's mural"

    def is_spoken_of(self, source: Source) -> bool:
        """Return whether the passage is about this speaker: their own that has no "you", or another's that has."""
        event = source.passage.event
        is_own = self.who in (event.name, event.role)
        return is_own != bool(_SECOND_PERSON.search(source.text) or _TO_LISTENER.search(source.text))

    def can_rest_on(self, source: Source) -> bool:
        """Return whether the passage can be about this speaker, or be what the note says that they said."""
        event = source.passage.event
        line = source.text
        if self.who in (event.name, event.role):
            is_about_listener = _TO_LISTENER.search(line) and not _FIRST_PERSON.search(line)
            return self.addresses_other or not is_about_listener
        if event.role not in ("user", "assistant") or _speaks_of(line, self.who):
            return True
        if line.endswith("?"):  # It counts as the lead of its answer.
            return False
        if event.role == "assistant" and not event.name:  # An agent mostly speaks of the user's affairs.
            return bool(_SECOND_PERSON.search(line)) or not _ABOUT_ONESELF.search(line)
        if self.who == "user" and not _FIRST_PERSON.search(line):
            return True
        return not self.addresses_other and bool(_SECOND_PERSON.search(line)) and not _FIRST_PERSON.search(line)


def subject_of(note: Text, shown: Sequence[Source]) -> Subject | None:
    """Return the first speaker whom the note mentions, by name or by role, or None if it mentions none."""
    mentions = [(match.start(), _ROLES[match[1].lower()]) for match in _ROLE_MENTION.finditer(note.text)]
    for name in shown[0].passage.speakers:
        if match := regex.search(_name_pattern(name), note.text):
            mentions.append((match.start(), name))
    if not mentions:
        return None
    # Of two speakers with one first name, the one whose whole name is there is meant.
    _, who = min(mentions, key=lambda mention: (mention[0], mention[1] not in note.text, mention[1]))
    others = [start for start, other in mentions if other != who]
    belonging = _BELONGING.match(note.text, others[0]) if others else None
    addresses_other = bool(others or REPORTS_SPEECH.search(note.text))
    return Subject(who, addresses_other, frozenset(terms(belonging[1]) if belonging else ()))


def participant_words(passage: Passage) -> set[str]:
    """Return the words by which a note may call those who speak in the passage's segment."""
    return {*_ROLES, passage.event.role, *words(" ".join(passage.speakers))}


def _name_pattern(name: str) -> str:
    first_name = name.partition(" ")[0] or name
    return rf"(?i)(?<!\w)(?:{regex.escape(name)}|{regex.escape(first_name)})(?!\w)"


def _speaks_of(line: str, name: str) -> bool:
    """Return whether the line has the name other than as a greeting, as in "Thanks, Ana!"."""
    greeting = r"(?<!\b(?:hey|hi|hello|thanks|wow|yeah|oh|congrats),? )"
    return regex.search(rf"(?i){greeting}{_name_pattern(name)}(?:['’]s| \w)", line) is not None
