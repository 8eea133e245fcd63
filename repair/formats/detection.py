"""Tell Vex from Portable Agent Memory by a file's content, and read either."""

from collections.abc import Callable, Sequence
from typing import IO, NamedTuple

from sourcekeep.errors import BadInput, UsageError
from sourcekeep.ledger.base import decoding
from sourcekeep.repair.builders.items import Imported
from sourcekeep.repair.formats import pam, pam_decoding, vex, vex_records
from sourcekeep.repair.formats.pam_tokens import Grant
from sourcekeep.repair.formats.records import Record, Streams, Survey, VectorSpace
from sourcekeep.repair.formats.trust import Trust
from sourcekeep.repair.formats.waiting import WaitingRecords

_ORIGINAL_READERS: dict[str, Callable[[str], Record]] = {
    vex_records.FORMAT: vex_records.from_original,
    pam.FORMAT: pam.from_original,
}


class Verified(NamedTuple):
    """What is known of a file once all of it has passed its checks."""

    format: str
    signed: bool
    survey: Survey
    space: VectorSpace | None
    grants: Sequence[Grant] = ()  # of the capability tokens that counted
    out_of_scope: int = 0  # records that none of them covers


def read(streams: Streams, name: str, trust: Trust, now: float, waiting: WaitingRecords) -> Verified:
    """Verify a file, and put its records in `waiting`. They may be used only if this returns.

    `name` is what messages call the file.
    """
    survey = Survey()

    def keep(record: Record) -> None:
        survey.add(record)
        waiting.append(record)

    # Vex's first line decides first, since a record's text may speak of PAM.
    data, head = _as_utf8(streams.data)
    is_vex = vex.recognises(head)
    if not is_vex:
        # That line may be longer than the head, and a PAM file is needed whole.
        head = data.read(pam_decoding.MAX_BYTES + 1)
        data = decoding.rejoin(head, data)
        is_vex = vex.recognises(head)

    if not is_vex and pam.recognises(head):
        reading = pam.read(head, name, trust, now, keep)
        return Verified(pam.FORMAT, reading.signed, survey, survey.only_space(), reading.grants, reading.out_of_scope)

    # Sidecars decide last: only Vex has them.
    if not is_vex and not streams.has_sidecars:
        raise BadInput(
            f"{name} is neither Vex (.vmig.jsonl) nor Portable Agent Memory (.pam).",
            "if it is raw history: sourcekeep ingest FILE",
        )

    if trust.tokens:
        raise UsageError(f"{name} is Vex, which has no capability tokens.", "leave out --token")

    signature = _sidecar_as_utf8(streams.signature)
    meta = _sidecar_as_utf8(streams.meta)
    signed = vex.read(Streams(data, signature, meta), name, trust, keep)
    return Verified(vex_records.FORMAT, signed, survey, survey.only_space())


def record_of(imported: Imported) -> Record:
    """Return the record that an imported item was made from, by reading its stored original again."""
    from_original = _ORIGINAL_READERS[imported.format]
    return from_original(imported.original)


def may_be_exported(imported: Imported) -> bool:
    """Tell whether the terms under which an item was imported let it leave again."""
    return imported.format != pam.FORMAT or pam.may_be_exported(imported.original)


def _as_utf8(stream: IO[bytes]) -> tuple[IO[bytes], bytes]:
    """Return the whole stream and its first bytes, both as UTF-8. CBOR is left as it is.

    Signatures are over values and not over bytes, so they survive an editor that saves UTF-16.
    """
    head = stream.read(decoding.HEAD_BYTES)
    if pam_decoding.is_cbor(head):
        return decoding.rejoin(head, stream), head
    encoding = decoding.encoding_of(head, decoding.UNICODE)
    return decoding.as_utf8(head, stream, encoding)


def _sidecar_as_utf8(sidecar: IO[bytes] | None) -> IO[bytes] | None:
    if sidecar is None:
        return None
    stream, _ = _as_utf8(sidecar)
    return stream
