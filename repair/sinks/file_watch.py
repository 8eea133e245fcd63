"""Notice that a published file was changed or deleted, by looking at it on a timer. No file is opened.

Any change calls for a publication, which finds out what it was, and writes nothing if the block is as it should be.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class _Look(NamedTuple):
    """What changes when a file is saved."""

    inode: int
    size: int
    changed: int


@dataclass
class _Sighting:
    """How a file has looked since it last changed."""

    look: _Look | None  # None if it is not there
    published: str | None  # when its sink had last been published to
    first_job: str | None = None  # the id of the first publication that was due for it
    was_tried: bool = False  # whether that one has started


class FileWatch:
    """Remembers how each file last looked."""

    def __init__(self) -> None:
        self._sightings: dict[Path, _Sighting] = {}

    def awaits_publication(self, path: Path, published: str | None) -> bool:
        """Look at a file, and return whether it has changed since its last publication, which was at `published`.

        It must look the same twice running, so that an editor is not caught in the middle of saving it.
        """
        look = _look_at(path)
        sighting = self._sightings.get(path)
        is_gone_again = look is None and sighting is not None and sighting.published != published
        if sighting is None or sighting.look != look or is_gone_again:
            self._sightings[path] = _Sighting(look, published)
            return False
        return not sighting.was_tried or sighting.published == published

    def is_first_try(self, path: Path, next_job: str) -> bool:
        """Return whether no publication has started since the file changed. `next_job` is the id of the next one."""
        sighting = self._sightings[path]
        sighting.first_job = sighting.first_job or next_job
        sighting.was_tried = sighting.first_job != next_job
        return not sighting.was_tried


def _look_at(path: Path) -> _Look | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return _Look(status.st_ino, status.st_size, status.st_ctime_ns)
