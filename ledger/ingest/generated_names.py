"""Names for histories that have none.

An importer offers a digest of the content. It is keyed here, so that nobody who can list histories can
test a guess at their text.
"""

from collections import defaultdict

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.events import Record
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.ingest.admission import History
from sourcekeep.ledger.keys.keyring import Keyring


def keyed(keys: Keyring, tenant: str, offered: str) -> str:
    return f"{offered.partition('-')[0]}-{keys.hash('generated', tenant, offered).hex()[:12]}"


class Chats:
    """The unnamed chats of one file, traced to the shorter versions of them that were recorded before.

    A chat that has grown is offered under a new name. It goes on under the old one where it can, and in any case
    what was deleted from a shorter version must not come back.
    """

    def __init__(self, tenant: str, previewed: dict[bytes, dict[bytes, int]]):
        self._tenant, self._previewed = tenant, previewed
        self._claimed: set[bytes] = set()  # two chats of one file are never taken for one
        self._renamed: dict[tuple[str, str], str] = {}
        self._deleted: dict[tuple[str, str], dict[bytes, set[bytes]]] = {}  # tags, by the shorter version

    def trace(self, tx: Transaction, records: list[Record]) -> set[tuple[str, str, str | None]]:
        """Rename the records of grown chats. Gives the subject, history and id of those that were deleted."""
        generated, keys = [record for record in records if record.generated], tx.ledger.keys
        self._look_up(tx, [record for record in generated if record.name_so_far])
        gone = set()
        for record in generated:
            offered = record.subject, record.history
            record.history = self._renamed.get(offered, record.history)
            if any(keys.tag(key, record.id or "") in tags for key, tags in self._deleted.get(offered, {}).items()):
                gone.add((record.subject, record.history, record.id))
        return gone

    def _look_up(self, tx: Transaction, records: list[Record]) -> None:
        keys = tx.ledger.keys
        chats: dict[tuple[str, str], list[Record]] = defaultdict(list)
        versions: dict[tuple[str, str], dict[bytes, str]] = defaultdict(dict)  # from the shortest to the whole
        for record in records:
            name = keyed(keys, self._tenant, record.name_so_far or "")
            chats[record.subject, record.history].append(record)
            versions[record.subject, record.history][keys.history(self._tenant, record.subject, name)] = name
        stored = segments.of_histories(tx, {key for names in versions.values() for key in names})
        for chat, names in versions.items():
            known = {key: stored[key] for key in reversed(names) if stored.get(key) or self._previewed.get(key)}
            if deleted := {key: tags for key, found in known.items() if (tags := _deleted_tags(found, tx.now))}:
                self._deleted[chat] = deleted
            whole = next(reversed(names))
            key = whole if whole in known else self._continued(tx, known, chats[chat]) or whole
            self._claimed.add(key)
            if key != whole:
                self._renamed[chat] = names[key]

    def _continued(self, tx: Transaction, known: dict[bytes, list[Segment]], records: list[Record]) -> bytes | None:
        for key, found in known.items():
            history = History(tx, key, found, -1.0, False, self._previewed.get(key, {}))
            if key not in self._claimed and history.goes_on_as(records):
                return key
        return None


def _deleted_tags(found: list[Segment], now: float) -> set[bytes]:
    return {tag for each in found for at, tag in enumerate(each.tag_list()) if each.deleted(now) >> at & 1}
