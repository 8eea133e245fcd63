"""What the policy says about each retention class, asked once in a transaction."""

from typing import NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.deadlines import UNDER_DOUBT, terms_fingerprint
from sourcekeep.policy.decisions import Terms


class ClassTerms(NamedTuple):
    """The terms of a retention class, and the fingerprint that marks the segments begun under them."""

    terms: Terms
    fingerprint: str


class TermsByClass(dict[str, ClassTerms]):
    """Asks the policy about a class when its name is first looked up."""

    def __init__(self, tx: Transaction):
        self._tx = tx
        self.policy = tx.ledger.policy(tx)

    def __missing__(self, name: str) -> ClassTerms:
        retention = self._tx.ledger.config.retention(name)
        fingerprint = terms_fingerprint(self.policy, retention)
        if self._tx.clock.doubted:
            fingerprint += UNDER_DOUBT
        terms = self.policy.terms(retention, self._tx.now)
        self[name] = ClassTerms(terms, fingerprint)
        return self[name]
