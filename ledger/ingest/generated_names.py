"""Name the histories and events that have no name of their own.

An importer offers a digest of the content. It is keyed here, so that nobody who can list histories can test a guess at
their text.
"""

from collections import defaultdict

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.ingest import judging
from sourcekeep.ledger.ingest.history import History, Name, Previewed
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.results import Skipped

_NAME_DIGITS = 12

EventName = tuple[str, str, str | None]  # an event's subject, history and id


def key_digests(keys: Keyring, tenant: str, record: Record) -> None:
    """Replace the digests that a record offers, as its history's name or as its id, by keyed ones."""
    if record.generated:
        record.history = keyed_name(keys, tenant, record.history)
    if record.recurs and record.id:
        record.id = keyed_name(keys, tenant, record.id)
    if record.occasion and record.occasion.is_newest:
        first_id = keyed_name(keys, tenant, record.occasion.first_id)
        own_id = keyed_name(keys, tenant, record.occasion.own_id)
        record.occasion = record.occasion._replace(first_id=first_id, own_id=own_id)


class UnnamedChats:
    """The unnamed chats of one file, traced to the shorter versions of them that were recorded before.

    A chat that has grown is offered under a new name. It goes on under the old one where it can, and in any case
    what was deleted from a shorter version must not come back. A version is known here by its history's key.
    """

    def __init__(self, tenant: str, previewed: Previewed | None):
        self._tenant = tenant
        self._previewed = {} if previewed is None else previewed
        self._claimed: set[bytes] = set()  # Two chats of one file are never taken for one version.
        self._old_names: dict[Name, str] = {}
        self._deleted_tags: dict[Name, dict[bytes, set[bytes]]] = {}  # by chat, and then by version

    def trace(self, tx: Transaction, records: list[Record]) -> set[EventName]:
        """Give the records of grown chats their old names, and return the events that were deleted from those."""
        generated = [record for record in records if record.generated]
        self._look_up(tx, generated)
        deleted = set()
        for record in generated:
            chat = record.subject, record.history
            record.history = self._old_names.get(chat, record.history)
            for version, tags in self._deleted_tags.get(chat, {}).items():
                if tx.ledger.keys.tag(version, record.id or "") in tags:
                    deleted.add((record.subject, record.history, record.id))
        return deleted

    def _look_up(self, tx: Transaction, records: list[Record]) -> None:
        """Look for every version of the records' chats: each is the chat as it stood after one of its events."""
        keys = tx.ledger.keys
        chat_records: dict[Name, list[Record]] = defaultdict(list)
        version_names: dict[Name, dict[bytes, str]] = defaultdict(dict)  # from the shortest to the whole
        for record in records:
            if record.name_so_far:
                chat = record.subject, record.history
                name = keyed_name(keys, self._tenant, record.name_so_far)
                version = keys.history(self._tenant, record.subject, name)
                chat_records[chat].append(record)
                version_names[chat][version] = name

        stored = segments.for_histories(tx, set[bytes]().union(*version_names.values()))
        for chat, names in version_names.items():
            known = {}  # from the longest to the shortest
            for version in reversed(names):
                if stored.get(version) or self._previewed.get(version):
                    known[version] = stored[version]
            self._note_deletions(chat, known, tx.now)

            whole = next(reversed(names))
            continued = None
            if whole not in known:
                continued = self._find_continued(tx, known, chat_records[chat])
            self._claimed.add(continued or whole)
            if continued:
                self._old_names[chat] = names[continued]

    def _note_deletions(self, chat: Name, versions: dict[bytes, list[Segment]], now: float) -> None:
        by_version = defaultdict(set)
        for version, stored in versions.items():
            for segment in stored:
                deleted = segment.deleted(now)
                for position, tag in enumerate(segment.tag_list()):
                    if deleted >> position & 1:
                        by_version[version].add(tag)
        if by_version:
            self._deleted_tags[chat] = by_version

    def _find_continued(
        self, tx: Transaction, versions: dict[bytes, list[Segment]], records: list[Record]
    ) -> bytes | None:
        """Return the first of the versions that is free, and that the records can go on from."""
        for version, stored in versions.items():
            if version in self._claimed:
                continue
            history = History(tx, version, stored, live=False, previewed=self._previewed.get(version, {}))
            if _can_go_on(history, records):
                return version
        return None


def _can_go_on(history: History, records: list[Record]) -> bool:
    """Return whether something of the history is retained, and none of the records contradicts it."""
    is_retained = any(segment.retained(history.now) for segment in history.segments)
    if not is_retained and not history.previewed:
        return False
    for record in records:
        judgement = judging.judge(history, record, history.tag(record.id or ""))
        if isinstance(judgement, Skipped) and not judgement.by_policy:
            return False
    return True


def keyed_name(keys: Keyring, tenant: str, offered: str) -> str:
    """Return the name or id that stands for an offered digest."""
    prefix, _, _ = offered.partition("-")
    digest = keys.hash("generated", tenant, offered).hex()
    return f"{prefix}-{digest[:_NAME_DIGITS]}"
