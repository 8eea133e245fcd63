"""Tell what a person typed from what Gemini CLI and Qwen Code send to the model in the person's name."""

import re

from sourcekeep.ledger.importers.messages import injected

FILES_START = "--- Content from referenced files ---"  # The files that a prompt names with @ follow it.
FILES_END = "--- End of content ---"

_WHOLE = re.compile(
    r"""\s*(?:
        (?:This\ is\ the\ (?:Gemini\ CLI|Qwen\ Code)\.\ We\ are|Okay,\ just)\ setting\ up\ the\ context\ for\ our\ chat
        | Here\ is\ (?:a\ summary\ of\ changes\ in\ )?the\ user's\ editor\ context
        | I\ ran\ the\ following\ shell\ command:\n```
        | -\ \*\*Workspace\ Directories:\*\*
        | User\ has\ manually\ exited\ Plan\ Mode
        | Background\ execution\ update:\n
        | System:\ Please\ continue\.
        | System:\ Potential\ loop\ detected
        | <loaded_context>
    )""",
    re.VERBOSE,
)
# What a person types while the agent is busy is sent inside other words.
_INTERJECTIONS = (
    re.compile(r"\s*User (?:steering update|hints):\n<user_input>\n(.*)\n</user_input>", re.DOTALL),
    re.compile(r"\s*\[User message received [^\]\n]{1,80}\]: (.*)", re.DOTALL),
)


def separate(text: str) -> tuple[str, str]:
    """Return the words that the person typed, and those that the program added."""
    if _WHOLE.match(text) or is_summary(text):
        return "", text
    for pattern in _INTERJECTIONS:
        if match := pattern.match(text):
            around = text[: match.start(1)] + text[match.end(1) :]
            return match[1], around.strip()
    return injected.separate(text)


def is_interjection(text: str) -> bool:
    """Return whether a text holds what the person typed while the agent was busy."""
    return any(pattern.match(text) for pattern in _INTERJECTIONS)


def is_summary(text: str) -> bool:
    """Return whether a text is the summary that a model wrote to take the place of a long chat."""
    opens_as_one = text.lstrip().startswith(("<state_snapshot>", "<scratchpad>", "```xml"))
    return opens_as_one and "</state_snapshot>" in text
