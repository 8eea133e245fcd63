"""Name chats whose messages have nothing but their order to tell them apart."""

from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256
from itertools import accumulate

from sourcekeep.ledger.histories.events import Record
from sourcekeep.ledger.importers.json_values import to_json

_NAMING_EVENTS = 1000  # the rest of a longer chat streams


class Chat:
    """One without a name is named for its content, and for how often the file has had that content."""

    def __init__(self, subject: str, name: str | None, repeats: Counter[str]):
        self._subject, self._name, self._repeats, self._generated = subject, name, repeats, name is None
        self._held: list[Record] = []

    def add(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            self._held.append(record)
            if self._name or len(self._held) == _NAMING_EVENTS:
                yield from self.close()

    def close(self) -> list[Record]:
        held, self._held = self._held, []
        if held and not self._name:
            self._name = self._name_for(held)
        for record in held:
            record.subject, record.history, record.generated = self._subject, self._name or "", self._generated
        return held

    def _name_for(self, records: list[Record]) -> str:
        digest = sha256(to_json(self._subject))
        for record in records:
            digest.update(to_json([record.role, record.text]))
            record.name_so_far = f"chat-{digest.hexdigest()}"
        whole = f"chat-{digest.hexdigest()}"
        self._repeats[whole] += 1
        records[-1].name_so_far = name = whole if self._repeats[whole] == 1 else f"{whole}-{self._repeats[whole]}"
        return name


class Retellings:
    """Lists of one file that have the same name. One that repeats an earlier list and goes on is that list, grown."""

    def __init__(self) -> None:
        self._counts: Counter[int] = Counter()
        self._numbers: dict[int, int] = {}  # by the hash of a whole list

    def tell_apart(self, subject: str, name: str, records: list[Record], places: set[str]) -> None:
        """Any other gets a number after its ids, where they are only places."""
        chat = hash((subject, name))
        counted = bool(records) and records[0].id in ("system", "1", "1.1")
        by_place = [record for record in records if counted or str(record.id).partition(".")[0] in places]
        if not by_place:
            return
        so_far = list(accumulate((r.content for r in records), lambda left, right: hash((left, right)), initial=chat))
        grown = next((each for each in reversed(so_far) if each in self._numbers), None)
        self._counts[chat] += grown is None
        number = self._numbers[so_far[-1]] = self._counts[chat] if grown is None else self._numbers.pop(grown)
        for record in by_place if number > 1 else ():
            record.id = f"{record.id}~{number}"
