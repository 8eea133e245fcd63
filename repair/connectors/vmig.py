"""The connector for a Vex `.vmig.jsonl` file, which can only be adopted.

The file is read as it stands. To check its signature and keep a copy, import it instead.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from sourcekeep.errors import BadInput, TooLarge
from sourcekeep.ledger.base import decoding
from sourcekeep.plugins import Mode, OutsideItem, PlaceError, Readable
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.formats import vex


@contextmanager
def connect(location: Location, mode: Mode) -> Iterator[Readable]:
    """Open the file for reading, in whichever Unicode encoding it was saved."""
    with location.file.open("rb") as stream:
        utf8_stream, _ = decoding.unicode_as_utf8(stream)
        yield VexFile(utf8_stream)


class VexFile:
    """An open Vex file, which can be read once."""

    def __init__(self, stream: IO[bytes]):
        self._stream = stream

    def held(self) -> Iterator[OutsideItem]:
        """Yield an item for each record."""
        try:
            for record in vex.read_unverified(self._stream, name="line"):
                yield OutsideItem(
                    id=record.id,
                    text=record.text,
                    subject=record.subject,
                    history=record.history,
                    source_ids=tuple(record.source_ids),
                    time=record.time,
                )
        except (BadInput, TooLarge) as error:
            cause = error.message.rstrip(".")
            raise PlaceError(f"is not a Vex file ({cause})", "mend it") from None
