"""A test runs many commands in one process, and each would do the same slow work anew: half of the time in all.

So compiled SQL and Rego are kept, and so are the tables that Alembic makes for a new ledger.
"""

from contextlib import contextmanager
from unittest.mock import patch

from sqlalchemy import event

from sourcekeep.api.settings import wiring
from sourcekeep.ledger.db import database


@contextmanager
def kept():
    create_engine, start_engine, run_alembic = database.create_engine, wiring.EmbeddedEngine, database.upgrade
    statements, dialects, policies, schemas = {}, {}, {}, {}

    def engine(*arguments, **options):
        made = create_engine(*arguments, **options, execution_options={"compiled_cache": statements})
        made.dialect = dialects.setdefault(made.dialect.name, made.dialect)  # it is part of the cache's key
        return made

    def policy(bundle):
        if bundle.text not in policies:
            policies[bundle.text] = start_engine(bundle)
        return policies[bundle.text]

    def upgrade(engine, *, new=False):
        if not new or database.has_tables(engine):  # A restore calls it so on the tables that are there.
            run_alembic(engine, new=new)
        elif engine.name not in schemas:
            with _recording_changes(engine) as changes:
                run_alembic(engine, new=True)
            schemas[engine.name] = _dump(engine) if engine.name == "sqlite" else changes
        else:
            with database.begin(engine, write=True) as db:
                for statement, parameters in schemas[engine.name]:
                    db.exec_driver_sql(statement, parameters)

    with (
        patch.object(database, "create_engine", engine),
        patch.object(database, "upgrade", upgrade),
        patch.object(wiring, "EmbeddedEngine", policy),
    ):
        yield


def _dump(engine):
    """Return statements that make a SQLite database as it now is. Its ALTER TABLE is too slow to be replayed."""
    with engine.connect() as db:
        statements = db.connection.driver_connection.iterdump()
        return [(statement, ()) for statement in statements if statement not in ("BEGIN TRANSACTION;", "COMMIT;")]


@contextmanager
def _recording_changes(engine):
    changes = []

    def record(connection, cursor, statement, parameters, context, executemany):
        if statement.split()[0] in ("CREATE", "ALTER", "DROP", "INSERT", "UPDATE"):
            changes.append((statement, parameters))

    event.listen(engine, "before_cursor_execute", record)
    try:
        yield changes
    finally:
        event.remove(engine, "before_cursor_execute", record)
