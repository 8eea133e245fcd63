"""Words and their stems, for keyword search and for checking a note against its source."""

import re
import threading
from functools import lru_cache

import regex
import Stemmer

# These scripts put no spaces between words, so each character counts as a word.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
LETTER = rf"[\w--[{_UNSPACED}]]"
_WORD = regex.compile(rf"(?V1)[{_UNSPACED}]|[{LETTER}--_]+")
_ASCII_WORD = re.compile("[a-z0-9]+")  # It finds the same words in ASCII text, in half the time.
STOP_WORDS = frozenset(
    """a about above after again all also am an and any are aren as at be because been before being below
    between both but by can could couldn d did didn do does doesn doing don down during each few for from
    further had hadn has hasn have haven having he her here hers herself him himself his how i if in into is
    isn it its itself just ll m me more most my myself no nor not now of off on once only or other our ours
    out over own re s same she should shouldn so some such t than that the their theirs them themselves then
    there these they this those through to too under until up us ve very was wasn we were weren what when
    where which while who whom whose why will with won would wouldn you your yours yourself""".split()  # noqa: SIM905
)
_LONG_TEXT_CHARACTERS = 4096
_stemmers = threading.local()  # A stemmer must not be shared between threads.


def is_long(text: str) -> bool:
    """Return whether the text is long enough to let other threads run while a pattern is matched against it.

    Among dozens of threads, handing over the interpreter's lock costs more than a short match.
    """
    return len(text) > _LONG_TEXT_CHARACTERS


def words(text: str) -> list[str]:
    """Return the words of the text in order, in lower case and without punctuation."""
    if text.isascii() and not is_long(text):
        return _ASCII_WORD.findall(text.lower())
    return _WORD.findall(text.casefold(), concurrent=is_long(text))


def stems(text: str, leaving_out: frozenset[str] = STOP_WORDS) -> list[str]:
    """Return the stem of each word in order, but for the words in `leaving_out`."""
    return [stem(word) for word in words(text) if word not in leaving_out]


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    """Return the English Snowball stem of a word, which must be in lower case."""
    if not hasattr(_stemmers, "english"):
        _stemmers.english = Stemmer.Stemmer("english", maxCacheSize=0)
    return str(_stemmers.english.stemWord(word))
