"""Hand sealed entries to the server, and learn what became of each.

Whatever is raised here says nothing against the entries: they are kept, and sent again in the same order.
"""

from dataclasses import dataclass, field
from time import time as _now
from typing import Any

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from sourcekeep.capture import envelopes
from sourcekeep.client.client import Client
from sourcekeep.client.connection import Connection, Request
from sourcekeep.errors import Denied, SourcekeepError, TooLarge, Unreachable

_SENT_AT_ONCE = 64 << 10
_TIMEOUT = 30


@dataclass
class Outcome:
    delivered: int = 0
    skipped: int = 0
    waiting: dict[str, str] = field(default_factory=dict)  # the reason, by entry: these may be taken later
    refused: dict[str, str] = field(default_factory=dict)  # and these will not be
    unseen: list[str] = field(default_factory=list)  # those of the refused that the ledger knows nothing of


class Courier:
    def __init__(self, connection: Connection):
        self._client = Client(connection.url, connection.token, timeout=_TIMEOUT)

    def close(self) -> None:
        self._client.close()

    def fetch_key(self) -> X25519PublicKey:
        return envelopes.parse_key(str(self._terms().get("key")))

    def deliver(self, key: X25519PublicKey, sealed: list[str], outcome: Outcome) -> None:
        """A batch that is refused whole is halved, until the entry at fault is alone."""
        try:
            reply = self._post(key, sealed)
        except SourcekeepError as error:
            if error.http_status not in (413, 422):
                raise
            if len(sealed) == 1:
                outcome.refused[sealed[0]] = error.message
                outcome.unseen += sealed
            else:
                self.deliver(key, sealed[: len(sealed) // 2], outcome)
                self.deliver(key, sealed[len(sealed) // 2 :], outcome)
            return
        if reply.get("entries") != len(sealed):
            raise Unreachable("Something other than Sourcekeep answered.", "check SOURCEKEEP_URL, and any proxy")
        outcome.waiting |= {sealed[each["entry"]]: each["reason"] for each in reply["waiting"]}
        outcome.refused |= {sealed[each["entry"]]: each["reason"] for each in reply["refused"]}
        outcome.delivered += len(sealed) - len(reply["waiting"]) - len(reply["refused"])
        outcome.skipped += reply["skipped"]

    def _post(self, key: X25519PublicKey, sealed: list[str]) -> dict[str, Any]:
        fields = {"key": envelopes.key_text(key), "sent": _now(), "entries": sealed}
        try:
            return self._client._send(Request("POST", "capture/batches", fields))
        except Denied as error:
            if "waiting" not in error.details:  # it is the token that is denied, and not just some entries
                raise
            return error.details
        except Unreachable:
            # A server may hang up on a large request before its 413 can be read.
            size = sum(len(each) + 3 for each in sealed) + 200
            if size > _SENT_AT_ONCE and size > (limit := self._terms().get("max_request_bytes", size)):
                raise TooLarge(f"A request may have {limit:,} bytes (limits.max_request_bytes).") from None
            raise

    def _terms(self) -> dict[str, Any]:
        return self._client._send(Request("GET", "capture/key"))
