"""Know the prompts that agent frameworks give to a model in the person's name, and that traces then show."""

import re

AFTER_A_PLAN = ("Now proceed and carry out this plan.", "Now go on and execute this plan.")  # in smolagents
_OPENINGS = (
    # Google's Agent Development Kit
    "Handle the requests as specified in the System Instruction.",
    "Continue processing previous requests as instructed.",
    # smolagents
    *AFTER_A_PLAN,
    "You are a world expert at analyzing a situation to derive facts",
    "You are a world expert at analyzing a situation, and plan accordingly",
    "Now write your updated facts below, taking into account the above history:",
    # LangChain, when it summarises a long chat
    "<role>\nContext Extraction Assistant\n</role>",
    "Here is a summary of the conversation to date:\n",
)
_RELAYED = re.compile(r"For context:[^\n]*\n\[[^\]\n]+\] ")  # what another of Google's agents said or did


def is_injected(text: str) -> bool:
    """Return whether a framework wrote a text that it gave to the model as the user's."""
    return text.startswith(_OPENINGS) or bool(_RELAYED.match(text))
