"""Keep the console's answer to a form for a moment, so that every replica can give it to a second click.

An answer may name a subject. So it is sealed under a key that derives from the form, which only the browser has.
"""

from dataclasses import dataclass
from typing import Self

from sqlmodel import col

from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import FormAnswer
from sourcekeep.ledger.keys.sealing import derive_key, seal, unseal

_ANSWER_KEPT_SECONDS = 10
_CLAIM_KEPT_SECONDS = 3600  # Only a replica that died leaves its claim for so long.


@dataclass(frozen=True)
class SentForm:
    """One form as it was sent. Whoever claims it must then either keep an answer or release it."""

    ledger: Ledger
    id: bytes
    key: bytes

    @classmethod
    def of(cls, ledger: Ledger, *parts: str) -> Self:
        """Return the form that these parts identify. They must include a secret that is stored nowhere."""
        secret = ledger.keys.digest("form", *parts)
        return cls(ledger, id=derive_key(secret, "id"), key=derive_key(secret, "answer"))

    def try_to_claim(self) -> bool:
        """Claim the form, or return False if another request is carrying it out or has just done so."""
        with self.ledger.unchecked(write=True) as tx:
            now = tx.clock.own
            queries.remove(tx.db, FormAnswer, col(FormAnswer.expires) <= now)
            if queries.first(tx.db, FormAnswer, FormAnswer.id == self.id):
                return False
            queries.save(tx.db, FormAnswer(id=self.id, expires=now + _CLAIM_KEPT_SECONDS, sealed=b""))
        return True

    def answer(self) -> bytes | None:
        """Return the answer that was kept, or None if there is none yet."""
        with self.ledger.unchecked() as tx:
            row = queries.first(tx.db, FormAnswer, FormAnswer.id == self.id)
        if row is None or not row.sealed:
            return None
        return unseal(self.key, row.sealed, self.id)

    def keep(self, answer: bytes) -> None:
        """Leave an answer for the later clicks."""
        sealed = seal(self.key, answer, self.id)
        with self.ledger.unchecked(write=True) as tx:
            queries.save(tx.db, FormAnswer(id=self.id, expires=tx.clock.own + _ANSWER_KEPT_SECONDS, sealed=sealed))

    def release(self) -> None:
        """Give the claim up, so that the form is carried out if it is sent again."""
        with self.ledger.unchecked(write=True) as tx:
            queries.remove(tx.db, FormAnswer, FormAnswer.id == self.id)
