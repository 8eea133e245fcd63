"""A Vex .vmig.jsonl file, read as it stands. To check its signature and keep a copy, import it instead."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from sourcekeep.errors import BadInput, TooLarge
from sourcekeep.ledger.base import decoding
from sourcekeep.ledger.core.sinks import Held
from sourcekeep.repair.connectors.locations import Failure, Location, Mode
from sourcekeep.repair.formats import vex


@contextmanager
def connect(location: Location, mode: Mode) -> Iterator["Records"]:
    with location.file.open("rb") as stream:
        yield Records(decoding.unicode_as_utf8(stream)[0])


class Records:
    def __init__(self, stream: IO[bytes]):
        self._stream = stream

    def held(self) -> Iterator[Held]:
        try:
            for each in vex.read_unverified(self._stream, "line"):
                yield Held(each.id, each.text, each.subject, each.history, tuple(each.source_ids), each.time)
        except (BadInput, TooLarge) as error:
            raise Failure(f"is not a Vex file ({error.message.rstrip('.')})", "mend it") from None
