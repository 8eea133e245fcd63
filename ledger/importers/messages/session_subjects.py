"""Tell whose a coding agent's session is, when each line of its log may name the subject.

By project, a session belongs to the folder in which it began, however often the agent has changed folders since.
"""

import os
import re
from itertools import islice
from pathlib import Path

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json, as_object
from sourcekeep.ledger.importers.json_values import Value, file_of, read_values
from sourcekeep.ledger.importers.options import PROJECT_FIELD, Options

_PLAIN_NAME = re.compile(r"[\w-]+")
_FOLDER_END = re.compile(r"[/\\]|$")
_LEVELS_SEARCHED = 5  # folders above a sub-agent's log
_LINES_SEARCHED = 200


class SessionSubjects:
    """The subjects of the sessions in one file."""

    def __init__(self, options: Options):
        self._options = options
        self._first: dict[str | None, str] = {}  # by session
        self._latest: dict[str | None, str] = {}

    def note(self, where: str, session: str | None, *scopes: Json, is_sub_agents: bool = False) -> None:
        """Take in the subject that a line names, if it names one."""
        subject = self._options.named_in(*scopes)
        if not subject:
            return
        self._latest[session] = subject
        if session in self._first:
            return
        if session and is_sub_agents and self._options.by_project:  # Its file begins wherever the session then was.
            file = file_of(where)
            subject = _folder_in_main_log(file, session) or _folder_in_path(file, subject) or subject
        self._first[session] = subject

    def subject_of(self, session: str | None) -> str:
        """Return a session's subject as of the last line. Raises ValueError if it has none."""
        subjects = self._first if self._options.by_project else self._latest
        return subjects.get(session) or self._options.subject_of()

    def mark_former(self, record: Record, session: str | None) -> None:
        """Give a record the subject that an earlier release, which followed each change of folder, gave it."""
        latest = self._latest.get(session)
        if latest != record.subject:
            record.former_subject = latest


def _folder_in_main_log(file: Path, session: str) -> str | None:
    """Return the first folder that the session's own log names, if that log lies near a sub-agent's."""
    if not _PLAIN_NAME.fullmatch(session):
        return None
    for folder in file.parents[:_LEVELS_SEARCHED]:
        for log in (folder / f"{session}.jsonl", folder / "chats" / f"{session}.jsonl"):
            if os.path.isfile(log):  # noqa: PTH113 (Path.is_file raises if the folder may not be searched)
                return _first_folder(log)
    return None


def _first_folder(log: Path) -> str | None:
    try:
        with log.open("rb") as stream:
            for value in islice(read_values(stream, log.name), _LINES_SEARCHED):
                folder = as_object(value.data).get(PROJECT_FIELD) if isinstance(value, Value) else None
                if isinstance(folder, str) and folder.strip():
                    return folder.strip()
    except OSError:
        return None
    return None


def _folder_in_path(file: Path, current: str) -> str | None:
    """Return the folder above `current` that the file is kept under, as /home/ada/shop is under -home-ada-shop."""
    for end in reversed(list(_FOLDER_END.finditer(current))):
        folder = current[: end.start()]
        if re.sub(r"[^A-Za-z0-9]", "-", folder) in file.parts:
            return folder
    return None
