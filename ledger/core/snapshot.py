"""One view of a ledger's database, which is all that is needed to read and authenticate its rows."""

from functools import cached_property

from sqlalchemy import Connection, select

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.core.custody import Custody
from sourcekeep.ledger.db import failures
from sourcekeep.ledger.db.tables import State, table
from sourcekeep.ledger.journal.journal import Journal
from sourcekeep.ledger.keys.key_sets import KeySet, PinnedKeys
from sourcekeep.ledger.log.checkpoints import Signer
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

    @property
    def key_set(self) -> KeySet:
        """The keys that seal records and sign, as of this version."""
        return self.ledger.key_sets.in_force(self.state.key_revision)

    def signers(self) -> list[Signer]:
        """Return the signing key in force, and then the earlier ones, the newest first."""
        key_sets = self.ledger.key_sets.through(self.state.key_revision)
        return [self.ledger.signer(key_set) for key_set in key_sets]

    def pinned_keys(self) -> list[PinnedKeys]:
        """Return the keys of capture and exports that are in force, and then the earlier ones, the newest first."""
        key_sets = self.ledger.key_sets.through(self.state.key_revision)
        return [key_set.pinned for key_set in key_sets if key_set.pinned]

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
