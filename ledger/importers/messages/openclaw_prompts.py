"""Tell what a person wrote to OpenClaw from what its gateway put around that, or sent in the person's place."""

import re

# The prompts of timers, resets and other agents.
_CANNED = (
    "A new session was started via /new or /reset",
    "A scheduled reminder has been triggered",
    "A background task ",
    "A subagent task ",
    "An async command ",
    "Continue where you left off. The previous model",
    "GatewayRestart:",
    "Pre-compaction memory flush",
    "Read HEARTBEAT.md if it exists",
    "[cron:",
    "[Inter-session message]",
    "[OpenClaw heartbeat poll]",
    "[Startup context loaded by runtime]",
    "[Subagent Context]",
    "[System Message]",
)
_ADDED = re.compile(
    r"""^(?:
        # who wrote, and what they replied to
        [^\n]{1,100}(?:\(untrusted[^()\n]*\):|\ ⟦openclaw:ctx⟧)\n
            (?:```json\n.*?(?:\n```|\Z) | (?:[^\n]+\n?)*+)
        | Untrusted\ context\ \(metadata[^\n]*\n.*?(?:</active_memory_plugin>|\Z)
        # what others in a group said meanwhile
        | \[Chat\ messages\ since\ your\ last\ reply.*?(?:\[Current\ message\ -\ respond\ to\ this\]|\Z)
        # recalled memory, and the runtime's reports
        | (?:Context:\n)?<(relevant-memories|active_memory_plugin)>.*?(?:</\1>|\Z)
        | <<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>.*?(?:<<<END_OPENCLAW_INTERNAL_CONTEXT>>>|\Z)
        | System(?:\ \(untrusted\))?:\ \[\d{4}-[^\n]*(?:\nSystem(?:\ \(untrusted\))?:[^\n]*)*+
        # notes on delivery
        | \[(?:message_id:|media\ attached|Queued\ messages\ while\ agent\ was\ busy)[^\n]*\]$
        | ---\nQueued\ \#\d+[^\n]*
        | To\ send\ an\ image\ back,\ prefer[^\n]*
    )\n?""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)
# The channel, sender and time before the words, as in "[Telegram Ann id:42 +2m 2026-03-12 07:01 UTC] ".
_ENVELOPE = re.compile(r"(?:\A|(?<=\n\n))\[[A-Z][^\[\]\n]{0,200} \d{4}-\d\d-\d\d[ T]\d\d:\d\d[^\[\]\n]{0,30}\] ")


def separate(text: str) -> tuple[str, str]:
    """Return the words that the person wrote, and those that the gateway added."""
    added: list[str] = []

    def set_aside(match: re.Match[str]) -> str:
        added.append(match[0].strip())
        return ""

    typed = _ADDED.sub(set_aside, text).strip()
    typed = _ENVELOPE.sub(set_aside, typed).strip()
    if typed.startswith(_CANNED):
        return "", text
    if not added:
        return text, ""
    return typed, "\n".join(added)
