"""Slack's export: a folder for each channel, and in it a list of messages for each day.

Many people speak in a channel. Each has a history of their own under the channel's name, so that an erasure takes that
person's words and nobody else's. A bot's message joins the history of the person whom it answers.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import (
    Json,
    JsonObject,
    also_about,
    as_list,
    as_object,
    first_of,
    name_of,
    without,
)
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value, file_of
from sourcekeep.ledger.importers.messages import repeats, slack_messages
from sourcekeep.ledger.importers.messages.records import (
    Entry,
    Ids,
    assign_history,
    draft_records,
    drop_empty,
    list_entries,
    objects_in,
    read_or_skip,
)
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_SORTED_AT_ONCE = 2000
_THREAD_KEYS = ("replies", "thread_replies", "slackdump_thread_replies")
_TS = re.compile(r"\d{9,10}\.\d{1,6}")
_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_ARCHIVE_SUFFIX = re.compile(r"\.(?:zip|tar|tgz|tar\.gz)$")
_MEMBER_ID = re.compile(r"[UW][A-Z0-9_]+")
_ADDRESSEE = re.compile(rf"<@({_MEMBER_ID.pattern})[|>]")
_BY_SPEAKER = "In Slack, each person's messages are filed under their member id, and not under --subject."
_DELETED = "the message was deleted in Slack"


def recognises(data: Json) -> bool:
    """Return whether a value is one of Slack's messages, or holds a list that has one."""
    return any(map(_is_message, objects_in(data, "messages")))


def _is_message(item: JsonObject) -> bool:
    if not _ts_of(item) or "role" in item:
        return False
    if item.get("type") == "message" and item.keys() & {"user", "bot_id", "subtype"}:
        return True
    return bool(_MEMBER_ID.fullmatch(str(item.get("user"))))


def _ts_of(message: Json) -> str:
    """Return a message's time, which is also its id, or an empty text if it has none."""
    ts = as_object(message).get("ts")
    if isinstance(ts, float):
        ts = f"{ts:.6f}"
    if isinstance(ts, str) and _TS.fullmatch(ts):
        return ts
    return ""


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    """Yield the records of one file."""
    day = _Day(options)
    entries = _list_messages(values)
    while batch := list(islice(entries, _SORTED_AT_ONCE)):
        batch.sort(key=lambda entry: float(_ts_of(entry.data) or 0))  # Slack's API lists the newest first.
        day.look_ahead([as_object(entry.data) for entry in batch])
        for entry in batch:
            yield from read_or_skip(entry.where, day.read_entry, entry)


def _list_messages(values: Iterable[Value]) -> Iterator[Entry]:
    """Yield each message. Tools that download a channel put a thread's replies inside its first message."""
    for entry in list_entries(values, "messages"):
        message = as_object(entry.data)
        nesting = [key for key in _THREAD_KEYS if any("text" in as_object(item) for item in as_list(message.get(key)))]
        if not nesting:
            yield entry
            continue
        yield entry._replace(data=without(message, *nesting))
        for key in nesting:
            yield from (entry._replace(data=reply) for reply in message[key] if _ts_of(reply) != _ts_of(message))


class _Day:
    """Reads the messages of one file in order, and remembers who spoke."""

    def __init__(self, options: Options):
        self._options = options
        self._ids = Ids()
        self._folder: str | None = None
        self._subjects: dict[str, str] = {}  # by member id, where the messages name others
        self._listed: set[str] = set()  # the ids of the messages at hand
        self._last_speaker: str | None = None
        self._last_speakers: dict[str, str] = {}  # by thread
        self._has_warned = False

    def look_ahead(self, messages: list[JsonObject]) -> None:
        """Note the messages to come, and the subjects that they give members: notices and uploads carry no profile."""
        self._listed = {_ts_of(message) for message in messages if message.get("subtype") != "message_changed"}
        for message in messages:
            with suppress(ValueError):  # It is reported when the message is read.
                member = slack_messages.author_of(message)
                if member and (subject := self._options.named_in(message)):
                    self._subjects.setdefault(member, subject)

    def read_entry(self, entry: Entry) -> Iterator[Record | Skipped]:
        """Yield the records of a message, or of a logged edit."""
        if not _ts_of(entry.data):
            raise ValueError("it is not a message with a 'ts' such as 1763370060.000200")
        subtype = entry.data.get("subtype")
        if subtype == "message_deleted":
            yield Skipped(entry.where, _DELETED, by_policy=True)
        elif subtype == "message_changed":
            before, after = slack_messages.wordings_of(entry.data)
            if _ts_of(after) not in self._listed:
                yield from self._read_message(entry, after)
            yield from self._read_message(entry, before, branch=_ts_of(before))
        else:
            yield from self._read_message(entry, entry.data)

    def _read_message(self, entry: Entry, message: JsonObject, branch: str | None = None) -> Iterable[Record | Skipped]:
        turns = drop_empty(slack_messages.turns_of(message))
        if not turns:
            return []
        ts = _ts_of(message)
        time = self._options.logged_time(ts)
        drafts = list(draft_records(entry.where, turns, ts, time=time, format="slack", branch=branch))
        for record in drafts:
            # A bot's message and a link's preview can change without a mark.
            record.edited = "edited" in message or record.role != "user"
            record.first_wording = not record.edited
        subject = self._subject_of(message)
        others = also_about(message, entry.container)
        records = assign_history(drafts, subject, self._channel_of(entry), seed=None, others=others)
        # A channel that was renamed comes again under its new name, with the same ids and times.
        return repeats.with_shared_ids(map(self._ids.make_distinct, records))

    def _subject_of(self, message: JsonObject) -> str:
        role = slack_messages.role_of(message)
        author = slack_messages.author_of(message)
        named = self._options.named_in(message)
        thread = str(message.get("thread_ts") or message["ts"])
        if role == "user" and author:
            self._last_speaker = author
            self._last_speakers[thread] = author
        if role != "assistant" and author not in (None, "USLACKBOT"):
            return named or self._subject_for(str(author))
        if role == "user":
            return self._options.subject_of(message)

        if addressee := self._addressee_of(message, thread):
            return self._subject_for(addressee)
        bot = author or name_of(first_of(message, "bot_id", "username"), "bot_id")
        return named or self._options.subject or bot or "slack"

    def _addressee_of(self, message: JsonObject, thread: str) -> str | None:
        """Return whom a bot answers: the member whom it first names, or who spoke last in its thread or channel."""
        if mention := _ADDRESSEE.match(str(message.get("text"))):
            return mention[1]
        opener = name_of(message.get("parent_user_id"), "parent_user_id")
        return self._last_speakers.get(thread) or opener or self._last_speaker

    def _subject_for(self, member: str) -> str:
        if member in self._subjects:
            return self._subjects[member]
        if field := self._options.subject_field:  # Any other subject would hide it from this person's erasure.
            raise ValueError(f"this file gives its member no '{field}': leave out --subject-field to use member ids")
        if self._options.subject not in (None, member) and not self._has_warned:
            self._options.warn(_BY_SPEAKER)
            self._has_warned = True
        return member

    def _channel_of(self, entry: Entry) -> str:
        if self._folder is None:
            file = file_of(entry.where)
            self._folder = _ARCHIVE_SUFFIX.sub("", file.parent.name) if _DAY.match(file.name) else ""
        if self._folder:
            return self._folder
        stated = first_of(as_object(entry.container) | entry.data, "channel_name", "channel", "channel_id")
        return name_of(as_object(stated).get("name", stated), "channel") or "slack"


FORMAT = JsonFormat("slack", precedence=24, recognises=recognises, read=read)
