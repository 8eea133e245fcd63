"""The connector for a Chroma collection, on a server or in a local folder."""

from contextlib import AbstractContextManager
from pathlib import Path

from sourcekeep.plugins import Connector, Mode, Place, Target
from sourcekeep.repair.connectors.kinds import HISTORY_DB_MEANING


def connect(place: Place, mode: Mode) -> AbstractContextManager[Target]:
    """Open the collection."""
    from sourcekeep.repair.connectors import chroma

    return chroma.open_collection(place, mode)


def detect(path: Path) -> bool:
    """Tell whether this is the folder of a local Chroma."""
    return (path / "chroma.sqlite3").exists()


CONNECTOR = Connector(
    connect,
    found_by=("path", "url"),
    container="collection",
    is_sink=True,
    vectors="always",
    keeps_ids=True,
    settings={"layout": ("mem0", "langchain"), "history_db": Path, "chroma_tenant": str, "chroma_database": str},
    meanings={
        "layout": 'Where the text is kept: "mem0" has it in the metadata, and "langchain" as the document. '
        "Default: both are read, and mem0 can read what is written.",
        "history_db": HISTORY_DB_MEANING,
        "chroma_tenant": "The tenant of Chroma that holds the collection. Default: Chroma's own default.",
        "chroma_database": "The database of Chroma that holds the collection. Default: Chroma's own default.",
    },
    detect=detect,
)
