"""A test runs many commands in one process, and each would compile its SQL and its Rego anew: a third of the time."""

from contextlib import contextmanager
from unittest.mock import patch

from sourcekeep.api.settings import wiring
from sourcekeep.ledger.db import database


@contextmanager
def kept():
    create_engine, start_engine = database.create_engine, wiring.EmbeddedEngine
    statements, dialects, policies = {}, {}, {}

    def engine(*arguments, **options):
        made = create_engine(*arguments, **options, execution_options={"compiled_cache": statements})
        made.dialect = dialects.setdefault(made.dialect.name, made.dialect)  # it is part of the cache's key
        return made

    def policy(bundle):
        if bundle.text not in policies:
            policies[bundle.text] = start_engine(bundle)
        return policies[bundle.text]

    with patch.object(database, "create_engine", engine), patch.object(wiring, "EmbeddedEngine", policy):
        yield
