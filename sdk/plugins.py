"""What a plug-in implements, and how installed plug-ins are found. It needs only the standard library.

There are two kinds of plug-in. An `Importer` reads a file format. A `Connector` reads, writes and purges a kind of
place outside the ledger.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any, BinaryIO, Literal, Protocol, Self, runtime_checkable

IMPORTER_GROUP = "sourcekeep.importers"
CONNECTOR_GROUP = "sourcekeep.connectors"

# What we catch from a plug-in's code. One that calls sys.exit() must not end the program that loaded it.
PLUGIN_ERRORS = (Exception, SystemExit)


class Importer(Protocol):
    """A module or object that reads one file format. The name of its entry point is its `--format`."""

    def detect(self, head: bytes) -> bool:
        """Return whether a file is in this format. `head` is the start of the file, up to 1 MiB."""

    def read(self, stream: BinaryIO) -> Iterable[dict[str, Any]]:
        """Yield the file's events in the native format. The stream is at the file's start, and cannot seek."""


# Why a place is opened: to read an adopted store, to delete from a sink, or to publish to a sink.
Mode = Literal["read", "purge", "publish"]


class PlaceError(Exception):
    """A connector cannot use its place.

    `problem` ends a sentence that begins with the place's name, such as "has no such table". The user is shown that
    sentence and `next_step`. Any other exception is reported without its message, which might quote an item.
    """

    def __init__(self, problem: str, next_step: str | None = None):
        super().__init__(problem)
        self.next_step = next_step


@dataclass(frozen=True, slots=True)
class OutsideItem:
    """One item of a store outside the ledger, with what that store says of its origin."""

    id: str
    text: str
    subject: str | None = None
    history: str | None = None
    source_ids: tuple[str, ...] = ()  # the ids of the events that it cites
    time: float | None = None
    marks: tuple[str, ...] = ()  # one for each segment that it was derived from; none if someone else wrote it
    edited: bool = False  # whether it says that it was changed after it was written
    source_histories: tuple[str, ...] = ()  # the history of each source id, where they are known
    updated: float | None = None  # when it was last changed, if it says so
    # All else that the store keeps with it, as JSON, apart from its id, its text and its vector.
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)
    reworded: bool = False  # whether it is one published item that a person has changed, so that only the sink has it


@dataclass(frozen=True)
class Row:
    """An item on its way to a sink."""

    item: OutsideItem
    fact: tuple[str, str, str] | None = None  # subject, predicate and object
    vector: Sequence[float] | None = None  # None if the sink holds no vectors, or has this row already
    key: str = ""  # a short keyed hash of its subject and text, which stays the same from one publication to the next
    category: str | None = None  # decision, deadline, owner or task, if it is one of those


@dataclass(frozen=True)
class Concern:
    """The items that one erasure has to look at."""

    subjects: frozenset[str]
    mark_prefixes: frozenset[str] = frozenset()

    def includes(self, item: OutsideItem) -> bool:
        """Return whether the item is of one of the subjects, is of no subject, or has a mark with such a prefix."""
        if not item.subject or item.subject in self.subjects:
            return True
        prefixes = tuple(self.mark_prefixes)
        return any(mark.startswith(prefixes) for mark in item.marks)


@runtime_checkable
class Narrowable(Protocol):
    """An open place that can find some of its items without reading them all. No connector has to offer this."""

    def narrowed(self, concern: Concern) -> Self:
        """Return a view of the place, of which only `held` and `remove` are called.

        Its `held` must yield every item that the concern includes, and may yield any others.
        """


class Readable(Protocol):
    """An open place that can be adopted."""

    def held(self) -> Iterator[OutsideItem]:
        """Yield every item in the place, whoever wrote it. An item that does not change keeps its id."""


class Target(Readable, Protocol):
    """An open sink."""

    def remove(self, ids: Collection[str]) -> None:
        """Delete the items that have these ids, as `held` gave them."""

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Make these rows the published items, in place of all that have marks. What others wrote stays.

        A row's metadata overrides the connector's defaults, but never its marks, text or source ids. A row that has a
        vector overwrites any item of the same id. `dimensions` is the length of the vectors, or 0 if there are none.
        """

    def put(self, rows: Sequence[Row], dimensions: int) -> None:
        """Write each row under its item's id, with its text and metadata as they are. Other items stay.

        Only where the metadata lacks a subject or dates are they taken from the item. If the place cannot take an id
        or the vectors' size, raise PlaceError before writing anything. It is called only if the connector `keeps_ids`.
        """

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]:
        """Return the vectors of these items by id, leaving out those that have none.

        Publishing samples them to check that others' vectors are in the same space as ours.
        """


class Place(Protocol):
    """The settings of one outside place, as its connector is given them."""

    @property
    def path(self) -> Path | None:
        """The file or folder, or None if the place is found by a URL."""

    @property
    def file(self) -> Path:
        """The path, for a kind of place that always has one."""

    @property
    def address(self) -> str:
        """The URL, or "" if the place is found by a path. It may hold a password."""

    @property
    def api_key(self) -> str | None:
        """The value of the environment variable that the setting `api_key_env` names."""

    @property
    def table(self) -> str | None:
        """The table, if the connector's `container` is one."""

    @property
    def collection(self) -> str | None:
        """The collection, if the connector's `container` is one. An adopted store may leave it unnamed."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """Those of the connector's own settings that the user gave."""


@dataclass(frozen=True)
class Connector:
    """One kind of outside place. The name of its entry point is a sink's `kind`, and the `--format` of `store adopt`.

    Receipts of erasure rest on what a connector reports, so it must keep these rules:

    - A place that is missing, or that shows only some of its items, is a `PlaceError` and never an empty place. It may
      be on a disk that is not mounted, and still hold what was to be erased.
    - In the mode "read" it changes nothing. Only in the mode "publish" does it create what is missing.
    - It stores each published item's *marks*, and gives them back unchanged. They name the segments that the item came
      from, and are how a deletion finds it. An item without marks was written by someone else.
    - A change is done when its method returns, since the caller reads the place back at once to confirm it.
    - Every wait on a server must have a timeout, and no `PlaceError` may quote an item or a password.
    """

    # Opens a place, and closes it when the block ends. For a sink, what it opens must be a `Target`.
    connect: Callable[[Place, Mode], AbstractContextManager[Readable]]
    found_by: tuple[Literal["path", "url"], ...] = ("path",)
    container: Literal["table", "collection"] | None = None  # what names one store among several at that address
    is_sink: bool = False  # whether it can be published to
    vectors: Literal["never", "optional", "always"] = "never"  # "optional" means: if the sink names an embedder
    keeps_ids: bool = False  # whether its `Target` has `put`
    # Its own settings, each with its type: str, int, float, bool or Path, or else a tuple of the texts that it may be.
    settings: Mapping[str, type | tuple[str, ...]] = field(default_factory=dict)
    detect: Callable[[Path], bool] | None = None  # tells whether a file or a folder is a place of this kind
    meanings: Mapping[str, str] = field(default_factory=dict)  # a sentence on each of its own settings


@dataclass(frozen=True)
class LoadFailure:
    """An installed plug-in that cannot be used."""

    name: str
    package: str
    reason: str

    def __str__(self) -> str:
        return f"The plug-in '{self.name}' of {self.package} was not loaded, because {self.reason}."


@dataclass(frozen=True)
class LoadedGroup:
    """The plug-ins of one entry-point group: those that loaded, by name, and those that did not."""

    plugins: Mapping[str, Any]
    failures: tuple[LoadFailure, ...]


class _Unusable(Exception):
    """A plug-in cannot be used. The message says why."""


def load_group(
    group: str, *, methods: Collection[str] = (), instance_of: type = object, reserved: Collection[str] = ()
) -> LoadedGroup:
    """Load every plug-in of an entry-point group. One that fails is listed, and stops no other.

    A plug-in fails if importing it raises, if it lacks one of `methods`, or if it is no `instance_of` that class. It
    fails without being imported if its name is `reserved` for a built-in, or if another package uses that name too.
    """
    try:
        installed = entry_points(group=group)
    except Exception as error:  # The standard library gives up at any package's malformed entry_points.txt.
        reason = f"the list of entry points cannot be read ({type(error).__name__})"
        return LoadedGroup({}, (LoadFailure("*", "any package", reason),))

    by_name: dict[str, list[EntryPoint]] = defaultdict(list)
    for entry in installed:
        by_name[entry.name].append(entry)

    plugins = {}
    failures = []
    for name, entries in sorted(by_name.items()):
        try:
            if name in reserved:
                raise _Unusable("its name is that of a built-in")
            if len(entries) > 1:
                raise _Unusable("more than one package uses that name")
            plugins[name] = _load(entries[0], methods, instance_of)
        except _Unusable as error:
            failures += [LoadFailure(name, _package_of(entry), str(error)) for entry in entries]
    return LoadedGroup(plugins, tuple(failures))


def _load(entry: EntryPoint, methods: Collection[str], instance_of: type) -> Any:
    try:
        plugin = entry.load()
        missing = [method for method in methods if not callable(getattr(plugin, method, None))]
    except PLUGIN_ERRORS as error:
        # The plug-in has seen no data yet, so its message is safe to show.
        raise _Unusable(f"importing it raised {type(error).__name__}: {error}") from error
    if missing:
        raise _Unusable(f"it has no function '{missing[0]}'")
    if not isinstance(plugin, instance_of):
        raise _Unusable(f"it is not a {instance_of.__name__}")
    return plugin


def _package_of(entry: EntryPoint) -> str:
    if entry.dist is None:
        return entry.value
    return entry.dist.name
