"""Make probes from the source, with no model. No I/O.

A probe blanks a value or a telling word in one sentence. The sentence is for a reader alone, since any retriever
finds a sentence that it is given. A retriever gets a cue, which has what a person's question has: who spoke, a word
of the sentence, and some words that belong to the conversation but not to the sentence.

benchmarks/probe_gap.py compares the scores of these probes with those of real questions.
"""

import random
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import regex

from sourcekeep.ledger.histories.events import Label, OpenedSegment
from sourcekeep.repair.builders.analysis import FILLER_WORDS, Source
from sourcekeep.repair.builders.passages import Passage, cut_into_passages
from sourcekeep.repair.quality.probe import BLANK, GeneratedProbe, ProbeKind
from sourcekeep.repair.text.words import LETTER, stems

_NOT_BLANKED = ("stated", "day")  # kinds of value
_TERM = regex.compile(rf"(?V1){LETTER}+|\w{{1,3}}")  # a word, or a few characters of a script without spaces
_SHORTEST_ANSWER = 4  # letters, of a word
_FEWEST_TERMS = 4  # A sentence with fewer is seldom worth a question, unless it has a value.
_OWN_TERMS = 1  # of a cue, from the sentence
_OTHER_TERMS = 2  # of a cue, from elsewhere in the segment


class _Sentence(NamedTuple):
    label: Label
    passage: Passage
    beside: list[Passage]  # all those of its segment
    speakers: set[str]  # the names of those who speak in its segment


class _Span(NamedTuple):
    start: int
    end: int


def generate(
    sources: Iterable[OpenedSegment], count: int, rng: random.Random, kind: ProbeKind = "values"
) -> list[GeneratedProbe]:
    """Return up to `count` probes of one kind, from sentences that are chosen at random."""
    sentences: list[_Sentence] = []
    for source in sources:
        if source.label:
            passages = cut_into_passages(source.events)
            speakers = {event.name for event in source.events if event.name and event.role != "tool"}
            sentences += [_Sentence(source.label, passage, passages, speakers) for passage in passages]
    rng.shuffle(sentences)
    return list(islice(_probes(sentences, kind, rng), count))


def _probes(sentences: list[_Sentence], kind: ProbeKind, rng: random.Random) -> Iterator[GeneratedProbe]:
    for sentence in sentences:
        if sentence.passage.line.endswith(("?", "？")):
            continue
        source = Source(sentence.passage)
        answers = _values(source) if kind == "values" else _telling_words(source)
        answers = [span for span in answers if not _names_a_speaker(source.text[span.start : span.end], sentence)]
        if answers:
            yield _blank(sentence, source, rng.choice(answers), kind, rng)


def _values(source: Source) -> list[_Span]:
    """Return the values that the sentence's other words could lead to."""
    values = [fact.value for fact in source.facts if fact.anchors and fact.value.kind not in _NOT_BLANKED]
    return [_Span(value.start, value.end) for value in values]


def _telling_words(source: Source) -> list[_Span]:
    """Return the ordinary words that could be asked for, if a person said the sentence."""
    terms = list(_terms(source.text))
    if source.passage.event.role != "user" or len(terms) < _FEWEST_TERMS:
        return []
    return [_Span(*term.span()) for term in terms if term[0].isalpha() and len(term[0]) >= _SHORTEST_ANSWER]


def _names_a_speaker(answer: str, sentence: _Sentence) -> bool:
    """Return whether the answer is a speaker's name, or short for one. Nobody asks who was thanked or greeted."""
    last_word = answer.rpartition(" ")[2]
    return last_word.istitle() and any(name.startswith(last_word) for name in sentence.speakers)


def _blank(sentence: _Sentence, source: Source, span: _Span, kind: ProbeKind, rng: random.Random) -> GeneratedProbe:
    label, passage, beside, _ = sentence
    text = source.text
    answer = text[span.start : span.end]
    question = text[: span.start] + BLANK + text[span.end :]
    if source.needed_lead:
        question = f"{source.needed_lead.line} {question}"

    own_terms = _choose_terms(question.replace(BLANK, " "), _OWN_TERMS, rng, unlike=answer)
    other_terms = _choose_terms(rng.choice(beside).line, _OTHER_TERMS, rng, unlike=f"{question} {answer}")
    cue = " ".join(filter(None, [passage.event.name, *own_terms, *other_terms])) or question
    sources = ((label.history, passage.event.id),)
    return GeneratedProbe(label.subject, question, answer, sources, kind=kind, cue=cue)


def _choose_terms(text: str, count: int, rng: random.Random, *, unlike: str) -> list[str]:
    """Return up to `count` of a text's terms at random, leaving out those that `unlike` has in any form."""
    taken = set(stems(unlike))
    distinct = dict.fromkeys(term[0] for term in _terms(text))
    candidates = [term for term in distinct if not taken.issuperset(stems(term))]
    return rng.sample(candidates, min(count, len(candidates)))


def _terms(text: str) -> Iterator["regex.Match[str]"]:
    return (term for term in _TERM.finditer(text) if term[0].casefold() not in FILLER_WORDS)
