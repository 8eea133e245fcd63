"""Find the stretches of a sentence that are denied, only supposed or asked, or said of a third person."""

from typing import Literal, NamedTuple

import regex

from sourcekeep.repair.text.terms import terms

_REACH = 4  # terms
_CLAUSE_END = regex.compile(
    r"(?i)[,.:](?!\w)|[;!?()\u2013—]| - | (?:and|but|because|so|since|while|though|although|yet|which|when|until) "
)
# These deny nothing that a note would repeat.
_IDIOM = (
    r"(?:can(?:['’]?t|not)|could(?:n['’]t| not)) (?:wait|believe|agree more|help but)|not (?:only|just)"
    r"|no (?:worries|problem|doubt|matter|wonder|later than)|why not|nothing (?:like|beats|better|but)|or not"
    r"|(?:do not|don['’]t) (?:forget|worry|hesitate)"
    r"|no\.? ?\d|(?:never|won['’]t) (?:forget|quit)|time no \w+"
)
_DENIAL = regex.compile(
    rf"(?i)\b(?:{_IDIOM})(*SKIP)(*FAIL)"
    r"|\b(?:not|no(?= \w)|never|cannot|\w+n['’]t|(?:do|does|did|is|was|ca|wo|have|has)nt|neither|nor"
    r"|nobody|nothing|none|without|unable|hate[sd]?|dislike[sd]?|refuse[sd]|decline[sd]|denie[sd]"
    r"|stopped(?= \w+ing)|quit)\b"
)
_SUPPOSITION = regex.compile(
    r"(?i)\b(?:(?<!\b(?:even|as|know|see) )if|unless|^suppose|^imagine|I wish)\b"
    r"|^(?:is|are|was|were|do|does|did|has|have)\b(?=.*\?$)"
)
_RELATION = (
    r"wife|husband|partner|(?:girl|boy)?friend|mother|mom|mum|father|dad|sister|brother|son|daughter|aunt|uncle|cousin"
    r"|niece|nephew|grand(?:ma|pa|mother|father)|boss|manager|colleague|coworker|neighbou?r|landlord|roommate"
)
_PAST_FORMS = "paid|bought|sold|sent|took|made|went|got|gave|wrote|ran|won|lost|left|met|found|said|told|chose|built"
VERB = rf"(?:(?:now|also|just|still|recently) )?(?:is|was|has|had|will|can|\p{{Ll}}{{2,}}(?:s|ed)|{_PAST_FORMS})\b"
_THIRD_PERSON = regex.compile(
    rf"(?:\b[Mm]y (?:\p{{Ll}}+ )?(?P<who>(?:{_RELATION})(?: \p{{Lu}}\p{{Ll}}+)?)"
    rf"|(?:^|(?<=[,;:] |\b(?:and|but|while) ))(?P<who>\p{{Lu}}\p{{Ll}}+(?<!ing|ly)(?: \p{{Lu}}\p{{Ll}}+)?))"
    rf"(?:['’]s\b| (?={VERB}))"
)
# "Got tickets" and "Try roasted beets" look like a name and its verb.
_COMMON_OPENERS = frozenset(
    terms(
        """get try take make love keep need want check see find buy add use play watch start finish hope feel look sound
        little small big new many several sometimes always still life time work"""
    )
)


class Scope(NamedTuple):
    """The first terms that follow a word such as "not" or "if", or a person, in its clause."""

    kind: Literal["denied", "supposed", "third person"]
    terms: tuple[str, ...]
    who: frozenset[str] = frozenset()  # the terms for the third person


def find_scopes(text: str) -> list[Scope]:
    """Return the scopes in a sentence. A denial with nothing after it, as in "it is not", covers what came before."""
    scopes = []
    for match in _DENIAL.finditer(text):
        clause_before = _CLAUSE_END.split(text[: match.start()])[-1]
        denied = _following_terms(text, match.end()) or tuple(terms(clause_before)[-_REACH:])
        scopes.append(Scope("denied", denied))
    for match in _SUPPOSITION.finditer(text):
        scopes.append(Scope("supposed", _following_terms(text, match.end())))
    for match in _THIRD_PERSON.finditer(text):
        who = frozenset(terms(match["who"]))
        if not who <= _COMMON_OPENERS:
            scopes.append(Scope("third person", _following_terms(text, match.end()), who))
    return scopes


def _following_terms(text: str, start: int) -> tuple[str, ...]:
    clause = _CLAUSE_END.split(text[start:], maxsplit=1)[0]
    return tuple(term for term in terms(clause) if term != "longer")[:_REACH]
