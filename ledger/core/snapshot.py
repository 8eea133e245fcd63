"""One view of a ledger's database, which is all that is needed to read and authenticate its rows."""

from functools import cached_property

from sqlalchemy import Connection, select

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.core.custody import Custody
from sourcekeep.ledger.db import failures
from sourcekeep.ledger.db.tables import State, table
from sourcekeep.ledger.journal.journal import Journal
from sourcekeep.ledger.log.stored_log import Log

# Every request runs this, and building a statement takes longer than running it.
_SELECT_STATE = select(table(State))


class Snapshot:
    """The database at one version, with the keys and journal that vouch for it.

    Transaction adds the time, the tenants' epochs and the audit trail. What needs none of those takes a Snapshot.
    """

    def __init__(self, ledger: Custody, db: Connection):
        self.ledger = ledger
        self.db = db
        self.state = read_state(db)
        self.log = Log(db, self.state)
        self.checked = False  # whether it is known to be in step with the journal, and authenticates what it reads

    @property
    def version(self) -> int:
        """The number of the last write that is visible. Inside a write, that is the write's own."""
        return self.state.version

    @cached_property
    def journal(self) -> Journal:
        """The journal or, if only that survives, its mirror."""
        return self.ledger.surviving_journals()[0]


def read_state(db: Connection) -> State:
    """Return the ledger's one row of state. Raise IntegrityFailure if it is gone."""
    row = db.execute(_SELECT_STATE).first()
    if row is None:
        raise IntegrityFailure("The ledger's database has lost its state.", failures.RESTORE_LEDGER)
    return State(**row._asdict())
