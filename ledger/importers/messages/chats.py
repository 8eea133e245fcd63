"""Name chats whose messages have nothing but their order to tell them apart."""

from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.json_values import to_json

_NAMING_EVENTS = 1000  # The rest of a longer chat streams.
_FIRST_POSITIONAL_IDS = ("system", "1", "1.1")


class Chat:
    """Gives one chat's records their subject and history.

    A chat without a name is named for its content, and for how often the file has had that content. So its records
    wait here until it ends, or until there are enough of them.
    """

    def __init__(self, subject: str, name: str | None, repeats: Counter[str]):
        self._subject = subject
        self._name = name or ""
        self._generated = name is None
        self._repeats = repeats
        self._waiting: list[Record] = []

    def add(self, records: Iterable[Record]) -> Iterator[Record]:
        """Take more of the chat's records, and yield those that can be named by now."""
        for record in records:
            self._waiting.append(record)
            if self._name or len(self._waiting) == _NAMING_EVENTS:
                yield from self.flush()

    def flush(self) -> list[Record]:
        """Name and return the records that still wait."""
        records = self._waiting
        self._waiting = []
        if records and not self._name:
            self._name = self._name_for(records)
        for record in records:
            record.subject = self._subject
            record.history = self._name
            record.generated = self._generated
        return records

    def _name_for(self, records: list[Record]) -> str:
        digest = sha256(to_json(self._subject))
        for record in records:
            digest.update(to_json([record.role, record.text]))
            record.name_so_far = f"chat-{digest.hexdigest()}"
        name = f"chat-{digest.hexdigest()}"
        self._repeats[name] += 1
        if self._repeats[name] > 1:
            name = f"{name}-{self._repeats[name]}"
        records[-1].name_so_far = name
        return name


class SameNamedLists:
    """Tells apart a file's lists of one name. One that repeats an earlier list and goes on is that list, grown."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()  # by the hash of a subject and a name
        self._numbers: dict[int, int] = {}  # by the hash of a whole list

    def tell_apart(self, subject: str, name: str, records: list[Record], positional_ids: set[str]) -> None:
        """If this is another list under a name that was used before, number the ids that are only positions."""
        if records and records[0].id in _FIRST_POSITIONAL_IDS:
            positional = records
        else:
            positional = [record for record in records if _message_id(record) in positional_ids]
        if not positional:
            return
        number = self._number_of(hash((subject, name)), records)
        if number > 1:
            for record in positional:
                record.id = f"{record.id}~{number}"

    def _number_of(self, chat: int, records: list[Record]) -> int:
        prefix_hashes = [chat]
        for record in records:
            prefix_hashes.append(hash((prefix_hashes[-1], record.content)))
        known = [prefix for prefix in prefix_hashes if prefix in self._numbers]
        if known:
            number = self._numbers.pop(known[-1])
        else:
            self._counts[chat] += 1
            number = self._counts[chat]
        self._numbers[prefix_hashes[-1]] = number
        return number


def _message_id(record: Record) -> str:
    return str(record.id).partition(".")[0]
