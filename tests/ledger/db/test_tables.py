import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from sourcekeep.ledger.db import database
from sourcekeep.ledger.db.tables import BaseRow

OUR_IMPORT = "from sourcekeep.ledger.db import tables\n"
# One table has the name of one of ours. One class has too, and a relationship looks it up by that name.
THEIR_TABLES = """
from sqlmodel import Field, Relationship, SQLModel

class Job(SQLModel, table=True):
    id: int = Field(primary_key=True)

class Event(SQLModel, table=True):
    __tablename__ = "events"
    id: int = Field(primary_key=True)
    job_id: int = Field(foreign_key="job.id")
    job: "Job" = Relationship()
"""
USE_BOTH = """
from sqlalchemy import create_engine, inspect
from sqlmodel import Session

engine = create_engine("sqlite://")
SQLModel.metadata.create_all(engine)
with Session(engine) as session:
    session.add(Event(id=1, job=Job(id=7)))
    session.commit()
    print(session.get(Event, 1).job_id)
print(*inspect(engine).get_table_names())
print(*tables.table(tables.EventRow).columns.keys())
"""


@pytest.mark.parametrize("start", [OUR_IMPORT + THEIR_TABLES, THEIR_TABLES + OUR_IMPORT], ids=["ours", "theirs"])
def test_a_programs_own_tables_stay_apart_from_ours_whichever_come_first(start):
    program = subprocess.run([sys.executable, "-c", start + USE_BOTH], capture_output=True, text=True, timeout=120)
    assert program.stderr == ""
    assert program.stdout.splitlines() == ["7", "events job", "seq segment position sealed"]


@pytest.mark.both_backends
def test_migrations_give_the_declared_tables(service):
    with service.ledger.unchecked() as tx:
        context = MigrationContext.configure(tx.db)
        assert compare_metadata(context, BaseRow.metadata) == []
        assert context.get_current_revision() == database.REVISION
