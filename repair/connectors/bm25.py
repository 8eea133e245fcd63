"""The sparse vector by which mem0 finds a memory in Qdrant by its words.

mem0 makes it with fastembed's model Qdrant/bm25. This follows the same steps, and needs no download. All that the model
adds is a list of stop words, and those may stay in a memory's vector, since no query's vector has them.
"""

import re
from collections import Counter

import mmh3
from py_rust_stemmers import SnowballStemmer

# PyStemmer has a later Snowball, whose stems for words such as "university" would not match the queries'.
_STEMMER = SnowballStemmer("english")
_WORD = re.compile(r"\w+")
_LONGEST_WORD = 40
_K = 1.2
_B = 0.75
_AVERAGE_WORDS = 256


def weights_of(text: str) -> dict[int, float]:
    """Return the weight of each of the text's stems, by its hash. Qdrant itself weighs how rare each is."""
    words = [word for word in _WORD.findall(text.lower()) if len(word) <= _LONGEST_WORD]
    counts = Counter(abs(mmh3.hash(_STEMMER.stem_word(word))) for word in words)
    damping = _K * (1 - _B + _B * len(words) / _AVERAGE_WORDS)
    return {stem_hash: count * (_K + 1) / (count + damping) for stem_hash, count in counts.items()}
