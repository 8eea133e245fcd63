"""Cut a text into sentences and clauses that join up to the whole of it, so that some can be left out."""

import re

SENTENCE = re.compile(r".+?(?:[.!?]+(?:\s+|$)|\n+|$)", re.DOTALL)
CLAUSE = re.compile(r".+?(?:(?=,? (?:and|but) )|;\s*|$)", re.DOTALL)
_LEADING_CONJUNCTION = re.compile(r"^,? (?:and|but) ")


def join_clauses(clauses: list[str]) -> str:
    """Return some of a sentence's clauses as a sentence, with a space after it."""
    joined = _LEADING_CONJUNCTION.sub("", "".join(clauses))
    return joined.rstrip(".;!? \n") + ". "
