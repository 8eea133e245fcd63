"""The terms by which keyword search matches a query with a text, in any script.

No language is detected, since a query is too short for that. Each word is treated as its script requires.
"""

import threading
import unicodedata
from functools import lru_cache
from itertools import pairwise

import regex
import Stemmer

from sourcekeep.repair.text.words import STOP_WORDS, is_long, stem, words

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_RUN = regex.compile(rf"(?V1)[[{_UNSPACED}]&&\w]+|\p{{Hangul}}+|[\w--[_{_UNSPACED}\p{{Hangul}}]]+")
_IS_UNSPACED = regex.compile(rf"[{_UNSPACED}]")
_HAN = regex.compile(r"\p{Han}")
_HANGUL = regex.compile(r"\p{Hangul}")
_CHARACTER = regex.compile(r"\X")  # with its marks

# Soft hyphens, joiners, and the stroke that stretches an Arabic word. A zero-width space does part words.
_INVISIBLE = regex.compile(r"(?V1)[[\p{Cf}\p{Variation_Selector}\u0640]--\u200b]")
# In these scripts people leave the marks out. In others, such as Devanagari and kana, a mark makes another letter.
_OPTIONAL_MARKS = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Arabic}\p{Hebrew}её])\p{Mn}+|(?<=\p{Cyrillic})\u0301")
_DIGIT = regex.compile(r"(?V1)[\d--[0-9]]")
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}  # noqa: RUF001
    | {"ٱ": "ا", "ى": "ي", "ی": "ي", "ک": "ك", "ة": "ه"}  # noqa: RUF001
)

_KOREAN_PARTICLE = regex.compile(
    r"(?<=.)(?:(?:에서|에게|한테|께서|으로|부터|까지|처럼|보다|하고|이랑|[에로와과랑])[은는도만의]?"
    r"|입니다|이에요|예요|이다|[은는이가을를의도만])$"
)
# Arabic and Hebrew write "and", "the" and some prepositions as part of the next word.
_ATTACHED_WORDS = regex.compile(r"^(?:[وف]?(?:[بك]?ال|لل)|و?[بل]|و|ו?[בלמשכ]?ה?)(?=...)")  # noqa: RUF001
_STEMMER_BY_SCRIPT = {"CYRILLIC": "russian", "GREEK": "greek", "DEVANAGARI": "hindi", "TAMIL": "tamil"}
_stemmers = threading.local()  # A stemmer must not be shared between threads.

# Questions ask with "did you buy" what was told with "I bought", and no stemmer joins the two.
_IRREGULAR_FORMS = """
    become became, begin began begun, break broke broken, bring brought, build built, buy bought, catch caught,
    choose chose chosen, come came, draw drew drawn, drink drank drunk, drive drove driven, eat ate eaten,
    fall fell fallen, feed fed, feel felt, fight fought, find found, fly flew flown, forget forgot forgotten,
    get got gotten, give gave given, go went gone goes, grow grew grown, hear heard, hold held, keep kept,
    know knew known, lead led, leave left, lend lent, lose lost, make made, mean meant, meet met, pay paid,
    ride rode ridden, run ran, say said, see saw seen, sell sold, send sent, shoot shot, sing sang sung, sit sat,
    sleep slept, speak spoke spoken, spend spent, stand stood, steal stole stolen, swim swam swum, take took taken,
    teach taught, tell told, think thought, throw threw thrown, understand understood, wake woke woken,
    wear wore worn, write wrote written, child children, foot feet, man men, tooth teeth, woman women
"""
_BASE_FORMS = {form: forms[0] for forms in map(str.split, _IRREGULAR_FORMS.split(",")) for form in forms[1:]}


def search_terms(text: str) -> list[str]:
    """Return the terms of a text or a query, with their repeats. The commonest English words give none."""
    if text.isascii():
        return [term for word in words(text) for term in _terms_of_word(word)]
    runs = _RUN.findall(_normalise(text), concurrent=is_long(text))
    return [term for run in runs for term in _terms_of_run(run)]


def fold(text: str) -> str:
    """Return the text in lower case, and without the accents, vowel marks and variant letters that people skip."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFD", _normalise(text))
    unmarked = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", decomposed))
    with_plain_digits = _DIGIT.sub(lambda digit: str(unicodedata.digit(digit[0], 0)), unmarked)
    return with_plain_digits.translate(_PLAIN_LETTERS)


def _normalise(text: str) -> str:
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold()


@lru_cache(maxsize=50_000)
def _terms_of_word(word: str) -> tuple[str, ...]:
    """Return the terms of a word that spaces set apart."""
    if word in STOP_WORDS:
        return ()
    if _HANGUL.match(word):
        # What looks like a particle may end the noun itself, so the first two syllables count in any case.
        without_particle = _KOREAN_PARTICLE.sub("", word)
        return tuple(dict.fromkeys([word[:2], *_pairs(without_particle)]))

    folded = fold(word)
    if folded.isascii():
        return (stem(_BASE_FORMS.get(folded, folded)),)
    script = unicodedata.name(folded[0], "").partition(" ")[0]
    if script in _STEMMER_BY_SCRIPT:
        return (_stem_in(_STEMMER_BY_SCRIPT[script], folded),)
    # What looks like an attached word may begin the word itself, so the whole counts too.
    return tuple(dict.fromkeys([folded, _ATTACHED_WORDS.sub("", folded, count=1)]))


def _terms_of_run(run: str) -> tuple[str, ...]:
    """Return the terms of a stretch of letters. Where a script has no spaces, any two neighbours may be a word."""
    if not _IS_UNSPACED.match(run):
        return _terms_of_word(run)
    ideographs = _HAN.findall(run) if len(run) > 1 else []  # Each has a meaning of its own.
    return (*_pairs(run), *ideographs)


def _pairs(run: str) -> list[str]:
    """Return each pair of neighbouring characters, or the character itself if there is only one."""
    characters = _CHARACTER.findall(run)
    return [first + second for first, second in pairwise(characters)] or [run]


def _stem_in(language: str, word: str) -> str:
    if not hasattr(_stemmers, language):
        setattr(_stemmers, language, Stemmer.Stemmer(language, maxCacheSize=0))
    return str(getattr(_stemmers, language).stemWord(word))
