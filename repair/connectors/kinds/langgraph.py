"""The connector for LangGraph's Store, in a SQLite file or a PostgreSQL database."""

from contextlib import AbstractContextManager
from pathlib import Path

from sourcekeep.plugins import Connector, Mode, Place, Target
from sourcekeep.repair.connectors import sqlite_files


def connect(place: Place, mode: Mode) -> AbstractContextManager[Target]:
    """Open the store."""
    from sourcekeep.repair.connectors import langgraph_store

    return langgraph_store.open_store(place, mode)


def detect(path: Path) -> bool:
    """Tell whether this is a SQLite file with the table of LangGraph's Store."""
    return sqlite_files.has_columns(path, "store", {"prefix", "key", "value"})


CONNECTOR = Connector(
    connect,
    found_by=("path", "url"),
    is_sink=True,
    vectors="optional",
    keeps_ids=True,
    settings={"subject_at": int, "index_field": str},
    meanings={
        "subject_at": "Which part of a namespace is the subject. Default: `-1`, the last.",
        "index_field": "The field of the agent's index under which our vectors are filed. "
        "Default: the one that the index uses most, or else `$`.",
    },
    detect=detect,
)
