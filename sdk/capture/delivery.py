"""Hand sealed entries to the server, and learn what became of each.

Whatever is raised here says nothing against the entries: they are kept, and sent again in the same order.
"""

from dataclasses import dataclass, field
from http import HTTPStatus
from time import time as _now

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from sourcekeep.capture import envelopes
from sourcekeep.client.connection import Channel, Connection, Request
from sourcekeep.client.replies import Reply
from sourcekeep.errors import Denied, SourcekeepError, TooLarge, Unreachable

_TIMEOUT_SECONDS = 30
_REFUSED_WHOLE = (HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)
_SMALL_REQUEST_BYTES = 64 << 10  # So much is sent at once, before the server can hang up.
_JSON_BYTES_PER_ENTRY = 3  # two quotes and a comma
_JSON_BYTES_PER_REQUEST = 200


@dataclass
class Outcome:
    """What became of some sealed entries. `waiting` and `refused` map each entry to the server's reason."""

    delivered: int = 0
    skipped: int = 0  # of those delivered, by policy or because of an erasure
    waiting: dict[str, str] = field(default_factory=dict)  # These may be taken later.
    refused: dict[str, str] = field(default_factory=dict)  # These will not be.
    unseen: list[str] = field(default_factory=list)  # Those of the refused that the ledger knows nothing of.


class Courier:
    """Makes capture's requests to one server."""

    def __init__(self, connection: Connection):
        self._channel = Channel(connection, _TIMEOUT_SECONDS)

    def close(self) -> None:
        """Close the connections to the server."""
        self._channel.close()

    def fetch_key(self) -> X25519PublicKey:
        """Ask the server for the public key of the token's tenant."""
        reply = self._get_key_and_limit()
        return envelopes.parse_key(str(reply.get("key")))

    def fetch_keys_before(self, key: X25519PublicKey) -> list[X25519PublicKey]:
        """Ask the server for the keys that the token's tenant had before this one."""
        reply = self._get_key_and_limit()
        newest_first = [envelopes.parse_key(str(text)) for text in (reply.get("key"), *reply.get("earlier_keys", []))]
        if key not in newest_first:
            return []
        return newest_first[newest_first.index(key) + 1 :]

    def deliver(self, key: X25519PublicKey, entries: list[str]) -> Outcome:
        """Send entries that are sealed to this key, and return what became of them."""
        outcome = Outcome()
        self._deliver(key, entries, outcome)
        return outcome

    def _deliver(self, key: X25519PublicKey, entries: list[str], outcome: Outcome) -> None:
        """Add to `outcome`. A batch that is refused whole is halved, until the entry at fault is alone."""
        try:
            reply = self._post(key, entries)
        except SourcekeepError as error:
            if error.http_status not in _REFUSED_WHOLE:
                raise
            if len(entries) == 1:
                outcome.refused[entries[0]] = error.message
                outcome.unseen.append(entries[0])
                return
            middle = len(entries) // 2
            self._deliver(key, entries[:middle], outcome)
            self._deliver(key, entries[middle:], outcome)
            return

        if reply.get("entries") != len(entries):
            raise Unreachable("Something other than Sourcekeep answered.", "check SOURCEKEEP_URL, and any proxy")
        waiting = reply["waiting"]
        refused = reply["refused"]
        outcome.waiting |= _reasons_by_entry(entries, waiting)
        outcome.refused |= _reasons_by_entry(entries, refused)
        outcome.delivered += len(entries) - len(waiting) - len(refused)
        outcome.skipped += reply["skipped"]

    def _post(self, key: X25519PublicKey, entries: list[str]) -> Reply:
        body = {"key": envelopes.key_text(key), "sent": _now(), "entries": entries}
        try:
            return self._channel.send(Request("POST", "capture/batches", body))
        except Denied as error:
            if "waiting" not in error.details:  # It is the token that is denied, and not just some entries.
                raise
            return error.details
        except Unreachable:
            # A server may hang up on a large request before its 413 can be read.
            self._check_size(entries)
            raise

    def _check_size(self, entries: list[str]) -> None:
        """Raise TooLarge if a request with these entries is over the server's limit."""
        overhead = _JSON_BYTES_PER_REQUEST + _JSON_BYTES_PER_ENTRY * len(entries)
        size = overhead + sum(map(len, entries))
        if size <= _SMALL_REQUEST_BYTES:
            return
        limit = self._get_key_and_limit().get("max_request_bytes", size)
        if size > limit:
            raise TooLarge(f"A request may have {limit:,} bytes (limits.max_request_bytes).") from None

    def _get_key_and_limit(self) -> Reply:
        return self._channel.send(Request("GET", "capture/key"))


def _reasons_by_entry(entries: list[str], not_taken: list[Reply]) -> dict[str, str]:
    """The server names an entry by its position in the request."""
    return {entries[item["entry"]]: item["reason"] for item in not_taken}
