"""The connector for a Chroma collection, on a server or in a local folder."""

from contextlib import AbstractContextManager
from pathlib import Path

from sourcekeep.plugins import Connector, Mode, Place, Target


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
    detect=detect,
)
