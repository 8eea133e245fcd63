"""Relate the two places where Gemini CLI and Qwen Code log a prompt: its session, and the project's logs.json.

They share no id, and the session's copy is a little later.
"""

from sourcekeep.ledger.histories.event_records import Origin, Record
from sourcekeep.ledger.importers.messages import repeats

LOG_FORMAT = "gemini-cli-prompts"
ID_PREFIX = "prompt-"  # In logs.json, a prompt's id is this and then its second.

_DELAY_SECONDS = 120  # Files are read, hooks run and a long chat is summarised before a prompt reaches its session.
_SKEW_SECONDS = 2


def origin_of_logged(time: float, session: str) -> Origin:
    """Return where a session may have brought a prompt of logs.json already."""
    return Origin(earliest=time - _SKEW_SECONDS, latest=time + _DELAY_SECONDS, histories=(session,))


def origin_of_sent(record: Record) -> Origin:
    """Return where a session's record may be already: in a session that it was forked from, or else in logs.json."""
    may_be_logged = record.role == "user" or record.text.startswith("/")
    if record.time is None or not may_be_logged:
        return repeats.shared_origin(record)
    return Origin(
        earliest=record.time - _DELAY_SECONDS,
        latest=record.time + _SKEW_SECONDS,
        shared_id=record.id,
        histories=(record.history,),
        format=LOG_FORMAT,
        timed_id=ID_PREFIX,
    )
