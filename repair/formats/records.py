"""One piece of memory between a file and a store, and the flat fields that say where it came from."""

import io
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Any, NamedTuple

from sourcekeep.errors import BadInput
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.importers.fields import name_of, time_of

PRODUCER = "sourcekeep"
_FACT = ("fact_subject", "fact_predicate", "fact_object")


class Files(NamedTuple):
    """What travels. Only Vex has sidecars."""

    data: bytes
    signature: bytes | None = None
    meta: bytes | None = None


class Streams(NamedTuple):
    """The same files, open for reading or for writing."""

    data: IO[bytes]
    signature: IO[bytes] | None = None
    meta: IO[bytes] | None = None

    @classmethod
    def of(cls, files: Files) -> "Streams":
        signature, meta = (None if each is None else io.BytesIO(each) for each in files[1:])
        return cls(io.BytesIO(files.data), signature, meta)


class Source(NamedTuple):
    """An event that an item came from, without its text."""

    history: str
    id: str
    time: float | None = None
    speaker: str = ""


class VectorSpace(NamedTuple):
    model: str | None
    dimensions: int
    fingerprint: str | None = None

    def __str__(self) -> str:
        measured = f", {self.fingerprint}" if self.fingerprint else ""
        return f"{self.model[:100] if self.model else 'an unnamed model'} ({self.dimensions} dimensions{measured})"


@dataclass(frozen=True, slots=True)
class Record:
    id: str
    text: str  # empty if it has only a vector
    where: str = ""
    subject: str | None = None
    history: str | None = None
    sources: tuple[Source, ...] = ()  # those of `history` come first
    time: float | None = None
    inherited_time: float | None = None  # the oldest among the records that it was derived from
    speaker: str = ""
    origin: str = ""
    fact: tuple[str, str, str] | None = None
    qualifier: str = ""
    status: str = "current"
    valid_to: float | None = None
    space: VectorSpace | None = None
    vector: bytes = b""  # of an index that we built: little-endian float32
    format: str = ""  # of the file that it was read from
    original: str = ""  # JSON: all that the file's signature covered of it

    @property
    def source_ids(self) -> list[str]:
        return [source.id for source in self.sources if source.history == self.history]

    @property
    def captured(self) -> float | None:
        """What is derived is as old as its oldest evidence, and so is erased and expires no later."""
        return min((each for each in (self.time, self.inherited_time) if each is not None), default=None)


class MixedSpaces(BadInput):
    code = "mixed_spaces"


class Survey:
    """What must be known of a file's records as a whole before any is imported."""

    def __init__(self) -> None:
        self.subjects: set[str] = set()
        self.first_nameless: str | None = None  # the place of a record that names no subject
        self.has_facts = False
        self.has_other_text = False
        self._first_vector: Record | None = None
        self._other_vector: Record | None = None

    def add(self, record: Record) -> None:
        if record.subject is None:
            self.first_nameless = self.first_nameless or record.where
        else:
            self.subjects.add(record.subject)
        if record.text and record.fact:
            self.has_facts = True
        elif record.text:
            self.has_other_text = True
        if record.space:
            self._first_vector = self._first_vector or record
            if record.space != self._first_vector.space:
                self._other_vector = self._other_vector or record

    def one_space(self) -> VectorSpace | None:
        """Return the space of the file's vectors. Raises MixedSpaces if they have several."""
        first, other = self._first_vector, self._other_vector
        if first and other:
            raise MixedSpaces(
                f"Nothing was imported: the file mixes embedding spaces. {first.where} is in {first.space}, "
                f"and {other.where} is in {other.space}.",
                "export each space to a file of its own",
            )
        return first.space if first else None


def describe(record: Record) -> dict[str, str]:
    fields = {
        "user_id": record.subject,
        "history": record.history,
        "source_ids": record.sources and json.dumps(record.source_ids, ensure_ascii=False),
        "origin": record.origin,
        "speaker": record.speaker,
        **dict(zip(_FACT, record.fact or (), strict=False)),
        "qualifier": record.qualifier,
        "status": record.status != "current" and record.status,
        "valid_to": record.valid_to and iso(record.valid_to),
    }
    return {name: str(value) for name, value in fields.items() if value}


def described(record: Record, fields: Mapping[str, Any], *, ours: bool) -> Record:
    """The reverse of `describe`. In another producer's file, only the first three fields mean what we mean."""
    subject, history = _name(fields.get("user_id")), _name(fields.get("history"))
    if subject is None and str(fields.get("user_id") or "").strip():
        raise BadInput(f"{record.where}: 'user_id' must be a name or a whole number.")
    sources = tuple(Source(history or "", each, record.time) for each in _ids(fields.get("source_ids")))
    record = replace(record, subject=subject, history=history or ("" if sources else None), sources=sources)
    if not ours:
        return record
    return replace(
        record,
        origin=text_in(fields.get("origin")),
        speaker=text_in(fields.get("speaker")),
        fact=fact_in(*map(fields.get, _FACT)),
        qualifier=text_in(fields.get("qualifier")),
        status=fields["status"] if fields.get("status") in ("superseded", "contradicted") else "current",
        valid_to=time_in(fields.get("valid_to")),
    )


def text_in(value: object) -> str:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot."""
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace") if isinstance(value, str) else ""


def fact_in(*parts: object) -> tuple[str, str, str] | None:
    subject, predicate, value = map(text_in, parts)
    return (subject, predicate, value) if subject.strip() and predicate.strip() and value.strip() else None


def time_in(value: object) -> float | None:
    """A time that is not understood counts as none, which is the stricter case."""
    with suppress(ValueError):
        return time_of(value)
    return None


def _name(value: object) -> str | None:
    with suppress(ValueError):
        return text_in(name_of(value, "")) or None
    return None


def _ids(value: object) -> list[str]:
    with suppress(ValueError, RecursionError):
        listed = json.loads(value) if isinstance(value, str) else value
        return list(filter(None, map(_name, listed))) if isinstance(listed, list) else []
    return []
