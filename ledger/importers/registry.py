"""Every format that can be imported: the files of `formats/`, the tables, and the installed plug-ins."""

import pkgutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from operator import attrgetter

from sourcekeep.errors import UsageError
from sourcekeep.ledger.importers import formats
from sourcekeep.ledger.importers.format_types import DatabaseFormat, JsonFormat, StreamFormat
from sourcekeep.plugins import IMPORTER_GROUP, LoadFailure, load_group

TABLE_FORMATS = ("csv", "tsv")  # `tables.py` reads both, and finds the separator itself.


@dataclass(frozen=True)
class Registry:
    """The formats by name, and the plug-ins that are installed but cannot be used."""

    json_formats: Mapping[str, JsonFormat]  # in the order in which they are tried
    stream_formats: Mapping[str, StreamFormat]
    database_formats: Mapping[str, DatabaseFormat]
    failures: tuple[LoadFailure, ...]

    @property
    def names(self) -> list[str]:
        """Return all that --format accepts, sorted."""
        return sorted({*self.json_formats, *self.stream_formats, *self.database_formats, *TABLE_FORMATS})

    def require(self, name: str) -> None:
        """Raise UsageError unless there is a format of this name."""
        if name in self.names:
            return
        for failure in self.failures:
            if failure.name == name:
                raise UsageError(str(failure), f"mend or reinstall {failure.package}")
        raise UsageError(f"'{name}' is not a format.", f"for --format, write one of: {', '.join(self.names)}")


@cache
def load_registry() -> Registry:
    """Return the registry. The first call in a process imports every format and plug-in."""
    built_in = list(_built_in_formats())
    json_formats = [format for format in built_in if isinstance(format, JsonFormat)]
    json_formats.sort(key=attrgetter("precedence"))
    stream_formats = [format for format in built_in if isinstance(format, StreamFormat)]

    reserved = {format.name for format in built_in}.union(TABLE_FORMATS)
    installed = load_group(IMPORTER_GROUP, methods=("detect", "read"), reserved=reserved)
    for name, plugin in installed.plugins.items():
        stream_formats.append(StreamFormat(name, plugin.detect, plugin.read, is_plugin=True))

    return Registry(
        json_formats={format.name: format for format in json_formats},
        stream_formats={format.name: format for format in stream_formats},
        database_formats={format.name: format for format in built_in if isinstance(format, DatabaseFormat)},
        failures=installed.failures,
    )


def failed_plugins() -> tuple[LoadFailure, ...]:
    """Return the importer plug-ins that are installed but could not be loaded."""
    return load_registry().failures


def _built_in_formats() -> Iterator[JsonFormat | StreamFormat | DatabaseFormat]:
    for module in pkgutil.iter_modules(formats.__path__, prefix=f"{formats.__name__}."):
        yield import_module(module.name).FORMAT
