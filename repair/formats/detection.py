"""Tell the formats apart by content, and read either."""

from collections.abc import Callable
from typing import IO, NamedTuple

from sourcekeep.errors import BadInput
from sourcekeep.ledger.base import decoding
from sourcekeep.repair.builders.items import Imported
from sourcekeep.repair.formats import pam, vex
from sourcekeep.repair.formats.records import Record, Streams, Survey, VectorSpace
from sourcekeep.repair.formats.trust import Trust
from sourcekeep.repair.formats.waiting import WaitingRecords


class Verified(NamedTuple):
    format: str
    signed: bool
    survey: Survey
    space: VectorSpace | None


def read(streams: Streams, name: str, trust: Trust, waiting: WaitingRecords) -> Verified:
    """Verify a file, and put its records in `waiting`. They may be used only if this returns."""
    survey = Survey()

    def keep(record: Record) -> None:
        survey.add(record)
        waiting.append(record)

    data, head = _as_utf8(streams.data)
    # Vex's first line decides first, since a record's text may speak of PAM. Sidecars decide last.
    if not vex.recognises(head):
        head = data.read(pam.MOST_BYTES + 1)
        data = decoding.rejoin(head, data)
    if not vex.recognises(head):
        if pam.recognises(head):
            records, signed = pam.read(head, name, trust)
            for record in records:
                keep(record)
            return Verified(pam.FORMAT, signed, survey, survey.one_space())
        if streams.signature is None and streams.meta is None:
            raise BadInput(
                f"{name} is neither Vex (.vmig.jsonl) nor Portable Agent Memory (.pam).",
                "if it is raw history: sourcekeep ingest FILE",
            )
    signature, meta = (each and _as_utf8(each)[0] for each in streams[1:])
    signed = vex.read(Streams(data, signature, meta), name, trust, keep)
    return Verified(vex.FORMAT, signed, survey, survey.one_space())


def record_of(imported: Imported) -> Record:
    readers: dict[str, Callable[[str], Record]] = {vex.FORMAT: vex.from_original, pam.FORMAT: pam.from_original}
    return readers[imported.format](imported.original)


def _as_utf8(stream: IO[bytes]) -> tuple[IO[bytes], bytes]:
    """Return a file and its head. Signatures are over values and not bytes, so they survive an editor's UTF-16."""
    head = stream.read(decoding.HEAD_BYTES)
    if pam.is_cbor(head):
        return decoding.rejoin(head, stream), head
    return decoding.as_utf8(head, stream, decoding.encoding_of(head, decoding.UNICODE))
