"""The connector for notes in Markdown or plain text."""

from contextlib import AbstractContextManager, nullcontext

from sourcekeep.plugins import Connector, Mode, Place, Target
from sourcekeep.repair.connectors.markdown import Notes


def connect(place: Place, mode: Mode) -> AbstractContextManager[Target]:
    """Open a file of notes. An adopted store may also be a folder of such files."""
    if mode == "purge" and place.settings.get("adopted"):
        return nullcontext(Notes(place.file, mode="read"))  # All its notes are the store's own items.
    return nullcontext(Notes(place.file, mode))


CONNECTOR = Connector(
    connect,
    is_sink=True,
    settings={"adopted": bool},
    meanings={
        "adopted": "Whether a purge judges every note in the file, and not only those in our block. "
        "Default: only if the file is an adopted store that we have never written to."
    },
)
