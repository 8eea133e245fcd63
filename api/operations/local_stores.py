"""Operations on stores that take paths and URLs as their caller typed them.

They reach whatever this process can, so they are for the command line and the library. No server may offer them.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from sourcekeep import results
from sourcekeep.api.operations import portable, stores
from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.repair.connectors.detection import locate
from sourcekeep.repair.formats import vex
from sourcekeep.repair.formats.records import Streams
from sourcekeep.repair.formats.trust import Trust
from sourcekeep.repair.portable.importing import ImportReport
from sourcekeep.repair.stores.options import Kind


@operation("stores.manage")
def adopt_place(
    call: Permitted,
    store: str,
    place: str,
    kind: Kind | None,
    options: Mapping[str, Any],
    *,
    format: str | None = None,
    table: str | None = None,
    collection: str | None = None,
) -> results.Store:
    """Adopt the store at a path or a URL, or at a place that the settings name. Its format is detected if not given."""
    if place in call.service.settings.adoptable:
        return stores.adopt_store(call, store, place, kind, options)
    location = locate(place, format, table, collection)
    return stores.adopt_store(call, store, location, kind, options)


@operation("items.import")
def import_from_file(
    call: Permitted,
    store: str,
    file: Path,
    trust: Trust,
    *,
    subject: str | None = None,
    retention: str | None = None,
) -> ImportReport:
    """Verify a file of memory, with whichever sidecars lie beside it, and keep it as a new store."""
    with ExitStack() as reading:
        data = reading.enter_context(file.open("rb"))
        sidecars = [_open_if_present(path, reading) for path in vex.sidecars(file)]
        streams = Streams(data, *sidecars)
        return portable.import_store(
            call, store, streams, trust, subject=subject, retention=retention, file_name=str(file)
        )


def _open_if_present(path: Path, reading: ExitStack) -> IO[bytes] | None:
    if not path.is_file():
        return None
    return reading.enter_context(path.open("rb"))
