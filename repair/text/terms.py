"""Terms: words reduced far enough that a retelling shares them with what it retells."""

from functools import lru_cache

from sourcekeep.repair.text.value_patterns import NUMBER_WORDS
from sourcekeep.repair.text.values import COURTESIES
from sourcekeep.repair.text.words import STOP_WORDS, stem, words

_LETTERS = 6  # "Photography" and "photographer" agree this far, though their stems differ.
_IGNORED = STOP_WORDS | COURTESIES
# On each line, the forms and everyday synonyms that a stemmer does not take to the first word.
_SAME_WORD = """
    become became|begin began begun start started starts starting|break broke broken|bring brought|build built
    buy bought purchase purchased purchases|catch caught|choose chose chosen|come came|draw drew drawn
    drive drove driven|eat ate eaten|fall fell fallen|feel felt|fight fought|find found|fly flew flown
    forget forgot forgotten|get got gotten|give gave given|go went gone|grow grew grown|hear heard|hold held
    keep kept|lead led|leave left|lose lost|make made|meet met|pay paid payment|ride rode ridden|run ran|say said
    see saw seen|sell sold|send sent|sing sang sung|sleep slept|speak spoke spoken|spend spent|swim swam
    take took taken|teach taught|tell told|think thought|wear wore worn|write wrote written
    child children kid kids|mother mom mum|father dad|grandmother grandma|grandfather grandpa|family fam
    photo photos pic pics picture pictures|bike bikes bicycle bicycles|dog puppy pup pups|movie movies film films
    favorite favourite fav fave|color colour|allergy allergic allergies|live resides reside|doctor doc
"""
_PLAIN_FORM = {
    form: forms.split()[0] for forms in _SAME_WORD.strip().replace("\n", "|").split("|") for form in forms.split()
}


def terms(text: str) -> list[str]:
    """Return the terms of the text's meaningful words, in order."""
    return [_term(word) for word in words(text) if word not in _IGNORED]


@lru_cache(maxsize=50_000)
def _term(word: str) -> str:
    if not word.isalpha():
        return word
    return NUMBER_WORDS.get(word) or stem(_PLAIN_FORM.get(word, word))[:_LETTERS]
