"""Remember what each webhook last acknowledged about each condition, so that a restart repeats and loses nothing."""

from typing import Any, NamedTuple

from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.json_columns import AlertState
from sourcekeep.ledger.db.tables import Alert


class Acknowledged(NamedTuple):
    """A condition as a webhook knows it."""

    changes: int  # how often it has changed so far
    state: dict[str, Any]  # empty when all is well


def last_acknowledged(tx: Transaction, alert_id: str) -> Acknowledged:
    """Return what was last saved under this id. At first a webhook takes all to be well."""
    row = queries.first(tx.db, Alert, Alert.id == alert_id)
    if row is None:
        return Acknowledged(changes=0, state={})
    return Acknowledged(changes=row.state["sent"], state=row.state["was"])


def save(ledger: Ledger, alert_id: str, acknowledged: Acknowledged) -> None:
    """Replace what is saved under this id."""
    state = AlertState(sent=acknowledged.changes, was=acknowledged.state)
    with ledger.unchecked(write=True) as tx:
        queries.save(tx.db, Alert(id=alert_id, state=state))
