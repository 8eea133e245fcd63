"""The connector for a Vex `.vmig.jsonl` file, which can only be adopted.

The file is read as it stands. To check its signature and keep a copy, import it instead.
"""

import codecs
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from sourcekeep.errors import BadInput, TooLarge
from sourcekeep.ledger.base import decoding
from sourcekeep.plugins import Connector, Mode, OutsideItem, Place, PlaceError, Readable
from sourcekeep.repair.formats import vex


@contextmanager
def connect(place: Place, mode: Mode) -> Iterator[Readable]:
    """Open the file for reading."""
    yield VexFile(place.file)


class VexFile:
    """A Vex file, in whichever Unicode encoding it was saved."""

    def __init__(self, path: Path):
        self._path = path

    def held(self) -> Iterator[OutsideItem]:
        """Yield an item for each record."""
        try:
            with self._open() as stream:
                records = list(vex.read_unverified(stream, name="line"))
        except (BadInput, TooLarge) as error:
            cause = error.message.rstrip(".")
            raise PlaceError(f"is not a Vex file ({cause})", "mend it") from None

        metadata_by_id = self._read_metadata()
        for record in records:
            yield OutsideItem(
                id=record.id,
                text=record.text,
                subject=record.subject,
                history=record.history,
                source_ids=tuple(record.source_ids),
                time=record.time,
                metadata=metadata_by_id.get(record.id, {}),
            )

    def _read_metadata(self) -> dict[str, dict[str, Any]]:
        """Return each record's metadata and namespace as they stand in the file, whose lines are known to be valid."""
        metadata_by_id = {}
        with self._open() as stream:
            for raw_line in stream:
                line = raw_line.removeprefix(codecs.BOM_UTF8).strip()
                if not line or line.startswith(b"#"):
                    continue
                fields = json.loads(line)
                metadata = fields.get("metadata") or {}
                if fields.get("namespace"):
                    metadata.setdefault("namespace", fields["namespace"])
                metadata_by_id[str(fields["id"])] = metadata
        return metadata_by_id

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with self._path.open("rb") as stream:
            utf8_stream, _ = decoding.unicode_as_utf8(stream)
            yield utf8_stream


CONNECTOR = Connector(connect)
