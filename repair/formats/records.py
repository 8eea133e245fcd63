"""The values that both formats share: the files, one record of memory, and a summary of a file's records."""

import io
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from sourcekeep.errors import BadInput

PRODUCER = "sourcekeep"  # how the files that we write name their maker
JsonObject = dict[str, Any]  # as a file has it, so its values may be of any type
Fact = tuple[str, str, str]  # subject, predicate and object

_MAX_MODEL_NAME = 100  # characters that a message shows of a name that came from a file


class Files(NamedTuple):
    """The content of a file of memory and of its sidecars. Only Vex has sidecars."""

    data: bytes
    signature: bytes | None = None
    meta: bytes | None = None


class Streams(NamedTuple):
    """A file of memory and its sidecars, open for reading or for writing."""

    data: IO[bytes]
    signature: IO[bytes] | None = None
    meta: IO[bytes] | None = None

    @classmethod
    def of(cls, files: Files) -> "Streams":
        """Return streams that read files which are already in memory."""
        return cls(io.BytesIO(files.data), _open_sidecar(files.signature), _open_sidecar(files.meta))

    @property
    def has_sidecars(self) -> bool:
        """Whether a signature file or a meta file came with the data."""
        return self.signature is not None or self.meta is not None


def _open_sidecar(content: bytes | None) -> IO[bytes] | None:
    if content is None:
        return None
    return io.BytesIO(content)


class Source(NamedTuple):
    """An event that an item came from, without its text."""

    history: str
    id: str
    time: float | None = None
    speaker: str = ""


class VectorSpace(NamedTuple):
    """The embedding space that a file claims for a vector. Only our own files carry a fingerprint."""

    model: str | None
    dimensions: int
    fingerprint: str | None = None

    def __str__(self) -> str:
        model = self.model or "an unnamed model"
        details = f"{self.dimensions} dimensions"
        if self.fingerprint:
            details += f", {self.fingerprint}"
        return f"{model[:_MAX_MODEL_NAME]} ({details})"


@dataclass(frozen=True, slots=True)
class Record:
    """One note, fact or vector on its way from a file to a store, or from a store to a file."""

    id: str
    text: str  # empty if the record has only a vector
    where: str = ""  # its place in the file, for messages
    subject: str | None = None
    history: str | None = None
    sources: tuple[Source, ...] = ()  # those in `history` come first
    time: float | None = None
    inherited_time: float | None = None  # the oldest time among the records that it was derived from
    speaker: str = ""
    origin: str = ""
    fact: Fact | None = None
    qualifier: str = ""
    status: str = "current"
    valid_to: float | None = None
    space: VectorSpace | None = None
    vector: bytes = b""  # little-endian float32; set only when we export an index that we built
    format: str = ""  # the format of the file that it was read from
    original: str = ""  # all that the file's signature covered of it, as JSON
    expires_at: float | None = None  # when the capability token that it is taken under expires

    @property
    def source_ids(self) -> list[str]:
        """The ids of the events that it came from in its own history."""
        return [source.id for source in self.sources if source.history == self.history]

    @property
    def captured(self) -> float | None:
        """The time that counts for erasure and expiry, or None if the record is undated.

        What is derived is as old as its oldest evidence, and so is erased and expires no later.
        """
        return earliest(self.time, self.inherited_time)


def earliest(*times: float | None) -> float | None:
    """Return the earliest of the times that are known, or None if none is."""
    known = [time for time in times if time is not None]
    return min(known, default=None)


class MixedSpaces(BadInput):
    """A file holds vectors from more than one embedding space."""

    code = "mixed_spaces"


class Survey:
    """What must be known of a file's records as a whole before any is imported."""

    def __init__(self) -> None:
        self.subjects: set[str] = set()
        self.first_nameless: str | None = None  # the place of the first record that names no subject
        self.has_facts = False
        self.has_other_text = False  # whether some record has a text that is not a fact
        self._first_with_vector: Record | None = None
        self._first_in_other_space: Record | None = None

    def add(self, record: Record) -> None:
        """Take account of the file's next record."""
        if record.subject is not None:
            self.subjects.add(record.subject)
        elif not self.first_nameless:
            self.first_nameless = record.where

        if record.text and record.fact:
            self.has_facts = True
        elif record.text:
            self.has_other_text = True

        if record.space is None:
            return
        if self._first_with_vector is None:
            self._first_with_vector = record
        elif self._first_in_other_space is None and record.space != self._first_with_vector.space:
            self._first_in_other_space = record

    def only_space(self) -> VectorSpace | None:
        """Return the space of the file's vectors, or None if it has none. Raise MixedSpaces if there are several."""
        first = self._first_with_vector
        if first is None:
            return None
        other = self._first_in_other_space
        if other is not None:
            raise MixedSpaces(
                f"Nothing was imported: the file mixes embedding spaces. {first.where} is in {first.space}, "
                f"and {other.where} is in {other.space}.",
                "export each space to a file of its own",
            )
        return first.space
