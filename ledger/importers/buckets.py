"""Find the histories in S3: in one object, or under a prefix, which is read as a folder is."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from sourcekeep.errors import NotFound
from sourcekeep.ledger.base.s3 import NoSuchObject, S3Failure, S3Url
from sourcekeep.ledger.importers import archives
from sourcekeep.ledger.importers.files import Reader, Source
from sourcekeep.results import Skipped


@dataclass(frozen=True)
class Objects:
    """The objects that a URL stands for, in the order in which they are read."""

    url: S3Url
    sizes: dict[S3Url, int]

    @classmethod
    def find(cls, url: S3Url) -> Self:
        """Take the object of this very name if there is one, and otherwise all that is under it."""
        details = url.details()
        if details:
            return cls(url, {url: details.size})

        sizes = url.list_objects()
        if not sizes:
            raise NotFound(f"There is no object at or under {url}.")
        wanted = [each for each in sizes if not archives.is_clutter(each.key.removeprefix(url.key))]
        wanted.sort(key=lambda each: (archives.natural_order(each.key), each.key))
        return cls(url, {each: sizes[each] for each in wanted})

    def sources(self, reader: Reader) -> Iterator[Source]:
        """Yield a source for each plain file. An object that is refused is named, and an outage ends the import."""
        for each in self.sizes:
            try:
                stream = each.open()
            except NoSuchObject:
                yield _unopened(each, "it was deleted meanwhile")
                continue
            except S3Failure as failure:
                if failure.problem.is_outage:
                    raise
                yield _unopened(each, failure.problem.cause)
                continue
            with stream:
                yield from reader.of_stream(stream, str(each), named=each == self.url)


def _unopened(url: S3Url, cause: str) -> Source:
    yield Skipped(str(url), f"it cannot be opened: {cause}")
