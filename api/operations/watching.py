"""The operation that takes one look at a watched folder, and imports what has changed in it."""

from collections.abc import Callable
from functools import cached_property, partial

from sourcekeep.api.operations import failures, watched_files
from sourcekeep.api.operations.calls import Call, asks_as_it_goes
from sourcekeep.errors import Denied, PolicyUnavailable, SourcekeepError
from sourcekeep.ledger.importers.watching.changed_files import ChangedFile, ChangeReader
from sourcekeep.ledger.ingest import bookmarks
from sourcekeep.ledger.ingest.bookmarks import Bookmark, Look
from sourcekeep.ledger.ingest.ingest import Ingest

_FILES_BETWEEN_SAVES = 100
_WRITING_SECONDS = 2  # A file that has changed since may be unreadable only because it is being written.


class _Stopping(Exception):
    """The server is stopping. The next look goes on from the last bookmarks."""


@asks_as_it_goes("events.append")
def look(call: Call, name: str, *, retry: bool = False, is_stopping: Callable[[], bool] = lambda: False) -> Look:
    """Import the changes in the files of [watch.NAME], and put the outcome on record, even if it is an error.

    With `retry`, the files that could not be read are tried again though they have not changed. If policy refuses
    a file, the others are imported before that is raised.
    """
    current = _Pass(call, name, is_stopping)
    try:
        current.run(retry=retry)
    except _Stopping:
        pass
    except Exception as error:
        current.save(failure=failures.explain(error).code)
        raise
    outcome = current.save()
    if current.denial:
        raise current.denial
    return outcome


class _Pass:
    """One pass over the files of a watch."""

    def __init__(self, call: Call, name: str, is_stopping: Callable[[], bool]):
        self._call = call
        self._name = name
        self._watch = call.service.settings.watch[name]
        self._is_stopping = is_stopping
        self._listing = watched_files.Listing({}, [])
        self._bookmarks: dict[bytes, Bookmark] = {}
        self._unsaved: dict[bytes, Bookmark] = {}
        self._gone: set[bytes] = set()
        self.denial: Denied | None = None

    def run(self, *, retry: bool) -> None:
        """List the files, and read those that are due."""
        watched_files.checked_options(self._call.service, self._name)
        self._listing = watched_files.list_files(self._call.service, self._watch)
        with self._call.ledger.unchecked() as tx:
            self._bookmarks = bookmarks.load(tx, self._name)
        self._gone = self._bookmarks.keys() - self._listing.files.keys()

        for key, file in self._listing.files.items():
            earlier = self._bookmarks.get(key)
            if earlier and earlier.is_unreadable and retry and earlier.stamp == file.stamp:
                earlier = None
            if _is_due(file, earlier):
                self._read(key, file, earlier)

    def save(self, failure: str = "") -> Look:
        """Store the new bookmarks, with how the pass has gone so far."""
        ledger = self._call.ledger
        known = (self._bookmarks[key] for key in self._listing.files.keys() & self._bookmarks.keys())
        unreadable = sum(bookmark.is_unreadable for bookmark in known) + len(self._listing.problems)
        outcome = Look(ledger.config.clock.now(), len(self._listing.files), unreadable, failure)
        bookmarks.save(ledger, self._name, outcome, self._unsaved, self._gone)
        self._unsaved = {}
        self._gone = set()
        return outcome

    @cached_property
    def _reader(self) -> ChangeReader:
        """The reader of this pass. One that finds no change needs none."""
        ledger = self._call.ledger
        options = watched_files.checked_options(self._call.service, self._name)
        job = Ingest(ledger, self._call.caller, self._watch.retention)
        return ChangeReader(job, options, partial(ledger.keys.digest, "watched log"), self._stop_if_told)

    def _read(self, key: bytes, file: ChangedFile, earlier: Bookmark | None) -> None:
        self._stop_if_told()
        try:
            bookmark = self._reader.read(file, earlier)
        except FileNotFoundError:  # It has just been deleted.
            return
        except OSError:  # With no stamp, it is tried again at every look.
            bookmark = Bookmark(stamp=b"", is_unreadable=True)
        except Denied as denial:
            if isinstance(denial, PolicyUnavailable):
                raise
            self.denial = denial
            bookmark = Bookmark(file.stamp, is_unreadable=True)
        except (SourcekeepError, _Stopping):  # These concern every file.
            raise
        except Exception as error:  # A bug that one file meets must not keep out those after it.
            failures.explain_and_log(error, f"A file of the watch {self._name}")
            bookmark = Bookmark(file.stamp, is_unreadable=True)
        else:
            if bookmark.is_unreadable and bookmark.position is None and file.still_seconds < _WRITING_SECONDS:
                return
        self._bookmarks[key] = self._unsaved[key] = bookmark
        if len(self._unsaved) >= _FILES_BETWEEN_SAVES:
            self.save()

    def _stop_if_told(self) -> None:
        if self._is_stopping():
            raise _Stopping


def _is_due(file: ChangedFile, earlier: Bookmark | None) -> bool:
    if earlier is None or earlier.stamp != file.stamp:
        return True
    return earlier.waits and file.is_at_rest
