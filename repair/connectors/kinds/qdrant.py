"""The connector for a Qdrant collection, on a server or in a local folder."""

from contextlib import AbstractContextManager
from pathlib import Path

from sourcekeep.plugins import Connector, Mode, Place, Target
from sourcekeep.repair.connectors.kinds import HISTORY_DB_MEANING


def connect(place: Place, mode: Mode) -> AbstractContextManager[Target]:
    """Open the collection."""
    from sourcekeep.repair.connectors import qdrant

    return qdrant.open_collection(place, mode)


def detect(path: Path) -> bool:
    """Tell whether this is the folder of a local Qdrant."""
    return (path / "meta.json").exists()


CONNECTOR = Connector(
    connect,
    found_by=("path", "url"),
    container="collection",
    is_sink=True,
    vectors="always",
    keeps_ids=True,
    settings={"history_db": Path},
    meanings={"history_db": HISTORY_DB_MEANING},
    detect=detect,
)
