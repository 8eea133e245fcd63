"""What a plug-in implements, and how installed plug-ins are found. It needs only the standard library."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from typing import Any, BinaryIO, Protocol

IMPORTER_GROUP = "sourcekeep.importers"

# What we catch from a plug-in's code. One that calls sys.exit() must not end the program that loaded it.
PLUGIN_ERRORS = (Exception, SystemExit)


class Importer(Protocol):
    """A module or object that reads one file format. The name of its entry point is its `--format`."""

    def detect(self, head: bytes) -> bool:
        """Return whether a file is in this format. `head` is the start of the file, up to 1 MiB."""

    def read(self, stream: BinaryIO) -> Iterable[dict[str, Any]]:
        """Yield the file's events in the native format. The stream is at the file's start, and cannot seek."""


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


def load_group(group: str, *, methods: Collection[str] = (), reserved: Collection[str] = ()) -> LoadedGroup:
    """Load every plug-in of an entry-point group. One that fails is listed, and stops no other.

    A plug-in fails if importing it raises, or if it lacks one of `methods`. It fails without being imported if its
    name is `reserved` for a built-in, or if another package uses that name too.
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
            plugins[name] = _load(entries[0], methods)
        except _Unusable as error:
            failures += [LoadFailure(name, _package_of(entry), str(error)) for entry in entries]
    return LoadedGroup(plugins, tuple(failures))


def _load(entry: EntryPoint, methods: Collection[str]) -> Any:
    try:
        plugin = entry.load()
        missing = [method for method in methods if not callable(getattr(plugin, method, None))]
    except PLUGIN_ERRORS as error:
        # The plug-in has seen no data yet, so its message is safe to show.
        raise _Unusable(f"importing it raised {type(error).__name__}: {error}") from error
    if missing:
        raise _Unusable(f"it has no function '{missing[0]}'")
    return plugin


def _package_of(entry: EntryPoint) -> str:
    if entry.dist is None:
        return entry.value
    return entry.dist.name
