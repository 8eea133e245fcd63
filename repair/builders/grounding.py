"""Check a writer's notes against the passages that it was shown: what it kept, and what it made up.

A note stands if all of these hold. No model is asked. benchmarks/grounding.py measures the result.
1. Nobody else said clearly more of it than the speaker whom it is about.
2. Each of its values is in the passages, and belongs to the same thing there.
3. Enough of its words come from one turn and those around it, and it is no copy with one word swapped.
4. It denies what its passages deny, and nothing else.
5. It does not state what was only supposed, or give one person what was said of another.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import groupby

import regex

from sourcekeep.repair.builders.analysis import FRAMING_STEMS, MAX_ANCHORS, Fact, Source, Text
from sourcekeep.repair.builders.attribution import Subject, participant_words, subject_of
from sourcekeep.repair.text.relative_dates import find_relative_dates
from sourcekeep.repair.text.scopes import VERB, Scope
from sourcekeep.repair.text.terms import terms
from sourcekeep.repair.text.values import Contents, Value

_MIN_SHARE = 0.5  # of a note's terms, which its passages must have
_NEARBY_TURNS = 2  # on either side
_CONTEXT_WEIGHT = 0.5  # of a term that is not in the turn itself, but in its question or the speaker's other turns
_ECHO = 1.2  # Speakers echo each other, so another must have said this many times as much of a note to take it.
_ANY_DAY = date(2000, 1, 5)  # Relative dates are the same if they give one date from one day.
# Words with which a writer retells what someone said, and which claim little themselves.
_RETELLING = frozenset(
    terms(
        " ".join(FRAMING_STEMS)
        + """ express believe feel find think value enjoy love appreciate consider describe emphasize acknowledge share
        suggest recommend encourage advise agree explain show indicate highlight view see hope intend aim seek try
        interested involved engage participate attend experience include use recently currently previously especially
        particularly specifically regularly often important importance significant various something thing one
        someone others around towards along due like well able grateful gratitude appreciation congratulate
        remind assure urge praise admire concern discuss greatly"""
    )
)
_HEDGE = regex.compile(
    r"(?i)\b(?:if|unless|suppose|whether|when|case|would|might|may|could|should"
    r"|(?:wish|imagin|consider|wonder|hop|want|offer|ask|plan|will|suggest|advis|recommend|inquir|curious|interest)\w*)\b"
)
# Without a dictionary, a word that opens a note is taken for a name if a verb follows and it has no noun's ending.
_OPENING_NAME = regex.compile(rf"\p{{Lu}}\p{{Ll}}+(?<!ing|ly|ment|ion|ness|ity|ure|ery)(?= {VERB})")
_CLAUSE_END = regex.compile(r"[,;]| (?:and|but|because|which) ")


def keeps_fact(note: Text, fact: Fact) -> bool:
    """Return whether the note has the fact's value and its anchors. Of a full set of anchors, it may lack one."""
    if not note.has(fact.value):
        return False
    missing_anchors = len(fact.anchors - note.stems)
    return missing_anchors <= len(fact.anchors) // MAX_ANCHORS


def supporting_sources(note: Text, shown: Sequence[Source]) -> list[Source]:
    """Return the passages that bear the note out, in the order shown. The list is empty if it must be rejected."""
    participants = participant_words(shown[0].passage)
    note_terms = note.terms.difference(terms(" ".join(participants)))
    subject = subject_of(note, shown)

    # 1. The speaker.
    own = [source for source in shown if subject is None or subject.can_rest_on(source)]
    _, turn = _best_turn(note_terms, own)
    if subject and _fits_another_better(subject, note_terms, own, shown):
        return []

    # 2. The values.
    values = [value for value in note.contents.values if not participants.issuperset(value.key.split())]
    origins = [_origin(value, note, shown, is_alone=len(values) == 1) for value in values]
    if None in origins:
        return []
    basis = _covering(note_terms, [source for source in shown if source in origins], turn, own)
    if not basis or _changes_relative_date(note, basis):
        return []

    # 3. The words.
    known = _terms_of(_around(basis, shown))
    for value in values:
        known.update(terms(note.text[value.start : value.end]))
    claim = note_terms - _RETELLING
    new_terms = claim - known
    if len(new_terms) > (1 - _MIN_SHARE) * len(claim) or _swaps_a_word(note, new_terms, basis):
        return []
    opening_name = _OPENING_NAME.match(note.text)
    if opening_name and subject is None and new_terms.intersection(terms(opening_name[0])):
        return []

    # 4 and 5. What is denied, supposed, or said of someone else.
    if _adds_denial(note, basis) or _drops_qualifier(note, note_terms, basis, subject):
        return []
    return [source for source in shown if source in basis]


def _terms_of(sources: Iterable[Source]) -> set[str]:
    """Return the terms of the passages and of their leads."""
    return set().union(*(source.terms | source.lead_terms for source in sources))


def _fits_another_better(
    subject: Subject, note_terms: frozenset[str], own: list[Source], shown: Sequence[Source]
) -> bool:
    """Return whether the passages bear the note out clearly better with its speakers changed round."""
    others = [source for source in shown if source not in own]
    own_terms = note_terms - subject.terms_of_other
    as_written = _best_turn(own_terms, own)[0]
    changed_round = _best_turn(own_terms, others)[0]
    if subject.terms_of_other:
        # In "Bo admires Ana's mural", the mural is what Ana calls "my" and Bo calls "your".
        about_subject = [source for source in shown if subject.is_spoken_of(source)]
        about_other = [source for source in shown if source not in about_subject]
        as_written += _best_turn(subject.terms_of_other, about_other)[0]
        changed_round += _best_turn(subject.terms_of_other, about_subject)[0]
    return changed_round > as_written * _ECHO


def _best_turn(note_terms: frozenset[str], sources: Sequence[Source]) -> tuple[float, list[Source]]:
    """Return those of the passages that make up the turn with the most of the note's terms, after their score."""
    in_context = note_terms & _terms_of(sources)
    best: tuple[float, list[Source]] = (0.0, [])
    for _, passages in groupby(sources, key=lambda source: source.passage.event.position):
        turn = list(passages)
        in_turn = note_terms & set().union(*(source.answer_terms for source in turn))
        if not in_turn:
            continue
        score = len(in_turn) + _CONTEXT_WEIGHT * len(in_context - in_turn)
        if score > best[0]:
            best = (score, turn)
    return best


def _covering(note_terms: frozenset[str], origins: list[Source], turn: list[Source], own: list[Source]) -> list[Source]:
    """Return the origins of the values, and the fewest passages that add the note's other terms.

    A passage outside the best turn must add two, since one may be chance.
    """
    basis = list(origins)
    missing = note_terms.difference(*(source.answer_terms for source in basis))
    for candidates, enough in ((turn, 1), (own, 2)):
        while candidates:
            best = max(candidates, key=lambda source: (len(missing & source.answer_terms), source.text[-1] != "?"))
            if len(missing & best.answer_terms) < enough:
                break
            basis.append(best)
            missing -= best.answer_terms
    return basis


def _around(basis: list[Source], shown: Sequence[Source]) -> list[Source]:
    """Return the passages of the turns that the note rests on, and of those near them."""
    positions = {source.passage.event.position for source in basis}
    return [
        source
        for source in shown
        if any(abs(source.passage.event.position - position) <= _NEARBY_TURNS for position in positions)
    ]


def _origin(value: Value, note: Text, shown: Sequence[Source], *, is_alone: bool) -> Source | None:
    """Return the passage that a note's value came from, or None if it is made up or put to the wrong thing."""
    candidates = [source for source in shown if source.has(value)]
    candidates = candidates or [source for source in shown if _implies(source, value)]
    if not candidates:
        return None
    anchors = set(note.anchors_of(value))
    origin = max(candidates, key=lambda source: (len(anchors & source.context_stems), len(note.terms & source.terms)))
    may_be_subject = value.kind in ("name", "day") and not (is_alone and len(note.values) == 1)
    if not may_be_subject and _is_misplaced(value, note, anchors, origin=origin, shown=shown):
        return None
    return origin


def _implies(source: Source, value: Value) -> bool:
    """Return whether the passage's lead has the value, or it is a date that the passage gives as "tomorrow"."""
    lead = source.passage.lead
    if lead and (value.kind == "name" or source.needs_lead) and Contents(lead.line).has(value):
        return True
    if value.kind == "day" and any(len(other.key) > 2 and value.key.startswith(other.key) for other in source.values):
        return True  # "Fri" for "Friday"
    return any(Contents(relative.date).has(value) for relative in source.relative_dates)


def _changes_relative_date(note: Text, basis: list[Source]) -> bool:
    """Return whether the note has a relative date, such as "last week", where its passages have only others."""
    noted = find_relative_dates(note.text, _ANY_DAY)
    if not noted:
        return False
    text = " ".join(passage.line for source in basis for passage in source.with_lead())
    said = {relative.date for relative in find_relative_dates(text, _ANY_DAY)}
    return bool(said) and any(each.date not in said and each.phrase.lower() not in text.lower() for each in noted)


def _swaps_a_word(note: Text, new_terms: frozenset[str], basis: list[Source]) -> bool:
    """Return whether the note's one new word ends a clause that a passage ends with another word."""
    if len(new_terms) != 1:
        return False
    said = [ending for source in basis for ending in _clause_endings(source.text)]
    for before, last in _clause_endings(note.text):
        if last in new_terms and any(other == before and replaced not in note.terms for other, replaced in said):
            return True
    return False


def _clause_endings(text: str) -> list[tuple[str, str]]:
    """Return the last two terms of each clause that has as many."""
    clauses = map(terms, _CLAUSE_END.split(text))
    return [(clause[-2], clause[-1]) for clause in clauses if len(clause) > 1]


def _adds_denial(note: Text, basis: list[Source]) -> bool:
    """Return whether the note denies something that none of its passages denies."""
    said = [scope for source in basis for scope in source.scopes if scope.kind == "denied"]
    stated = _terms_of(basis)
    for scope in note.scopes:
        if scope.kind != "denied":
            continue
        # "Does not eat fish" is judged by "fish". If the passages have none of its words, it is reworded.
        known = [term for term in scope.terms if term in stated][:2]
        if not any(not known or known[-1] in other.terms for other in said):
            return True
    return False


def _drops_qualifier(note: Text, note_terms: frozenset[str], basis: list[Source], subject: Subject | None) -> bool:
    """Return whether the note plainly states what its passages only deny, suppose, or say of someone else."""
    said = Counter(term for source in basis for term in terms(source.text))
    for source in basis:
        for scope in source.scopes:
            telling = [term for term in scope.terms if term not in _RETELLING]
            shared = note_terms.intersection(scope.terms)
            taken = frozenset(term for term in shared if said[term] <= scope.terms.count(term))  # said nowhere else
            if taken.isdisjoint(telling):
                continue
            has_nothing_else = note_terms.intersection(said) <= shared | _RETELLING
            has_its_point = telling[0] in shared and len(shared) >= min(2, len(scope.terms))
            if (has_nothing_else or has_its_point) and not _keeps_qualifier(note, scope, taken, subject):
                return True
    return False


def _keeps_qualifier(note: Text, scope: Scope, taken: frozenset[str], subject: Subject | None) -> bool:
    if scope.kind == "denied":
        return any(other.kind == "denied" and not taken.isdisjoint(other.terms) for other in note.scopes)
    if scope.kind == "supposed":
        return note.text.endswith("?") or _HEDGE.search(note.text) is not None
    names_nobody = subject is None and not _OPENING_NAME.match(note.text)
    return names_nobody or not scope.who.isdisjoint(note.terms)


def _is_misplaced(value: Value, note: Text, anchors: set[str], *, origin: Source, shown: Sequence[Source]) -> bool:
    """Return whether `anchors`, the stems around a value in the note, fit another value of its kind better.

    `origin` is the passage that the value most likely came from.
    """
    fits = []
    rivals = []
    for source in shown:
        for fact in source.facts:
            if fact.value.key == value.key:
                if note.has(fact.value):
                    fits.append(len(anchors & fact.anchors))
            elif fact.value.kind == value.kind:
                rivals.append(fact)
    best_fit = max(fits, default=len(anchors & origin.context_stems))

    for rival in rivals:
        fits_rival_better = len(anchors & rival.anchors) > best_fit
        if fits_rival_better and origin.stems.isdisjoint(anchors - rival.anchors):
            return True
    return False
