"""The connector for a pgvector table."""

from contextlib import AbstractContextManager
from pathlib import Path

from sourcekeep.plugins import Connector, Mode, Place, Target
from sourcekeep.repair.connectors.kinds import HISTORY_DB_MEANING


def connect(place: Place, mode: Mode) -> AbstractContextManager[Target]:
    """Open the table."""
    from sourcekeep.repair.connectors import pgvector

    return pgvector.open_table(place, mode)


CONNECTOR = Connector(
    connect,
    found_by=("url",),
    container="table",
    is_sink=True,
    vectors="always",
    keeps_ids=True,
    settings={"history_db": Path},
    meanings={"history_db": HISTORY_DB_MEANING},
)
