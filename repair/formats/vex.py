"""Read and verify Vex's `.vmig.jsonl`, with its two sidecars: the signature file and the meta file.

The signature covers the records and their order. It does not cover the meta file, nor `signed_at` and `public_key`
in the signature file, so nothing is taken from those.
"""

import codecs
import io
from base64 import b64decode
from collections.abc import Callable, Iterator
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import IO, NamedTuple

from sourcekeep.errors import BadInput, TooLarge
from sourcekeep.ledger.importers.json_values import too_deep
from sourcekeep.ledger.importers.limits import MAX_VALUES, EmptyLines, OverLimit, too_many_values
from sourcekeep.repair.formats import javascript, vex_records
from sourcekeep.repair.formats.records import JsonObject, Record, Streams
from sourcekeep.repair.formats.trust import NotAuthentic, Trust, hash_text

SUFFIX = ".vmig.jsonl"
_MAX_LINE_BYTES = 32 << 20
_MAX_SIDECAR_BYTES = 256 << 20


class SidecarPaths(NamedTuple):
    """Where the two files that accompany a Vex file lie."""

    signature: Path
    meta: Path


class _Scan(NamedTuple):
    """What one pass over the records learned, to be compared with the sidecars."""

    hashes: dict[int, str]  # each record's hash, by its line number
    checksums: list[str]  # the meta file may give any one of these
    first_error: BadInput | None


def sidecars(path: Path) -> SidecarPaths:
    """Return the paths at which Vex looks for this file's sidecars."""
    stem = path.name.removesuffix(".jsonl")
    return SidecarPaths(
        signature=path.with_name(f"{stem}.sig"),
        meta=path.with_name(f"{stem}.meta.json"),
    )


def recognises(head: bytes) -> bool:
    """Tell whether a file begins with a Vex record."""
    for line in io.BytesIO(head):
        if not line.strip() or line.lstrip().startswith(b"#"):
            continue
        if too_many_values(line):  # it cannot be parsed, and reading it will say so
            return b'"vex_version"' in line
        fields = _parse_object(line) or {}
        return "vex_version" in fields
    return False


def read(streams: Streams, name: str, trust: Trust, keep: Callable[[Record], None]) -> bool:
    """Hand each record to `keep`, verify the file, and return whether it is signed.

    The records are not verified until this returns, and must not be used if it raises.
    """
    scan = _scan(streams, name, trust, keep)
    signed = _check_signature(streams.signature, scan.hashes, name, trust)
    if streams.meta is not None:
        _check_meta(streams.meta, len(scan.hashes), scan.checksums)
    # A bad record is reported last, since a file that was tampered with must be called that.
    if scan.first_error is not None:
        raise scan.first_error
    return signed


def read_unverified(stream: IO[bytes], name: str) -> Iterator[Record]:
    """Yield a file's records without checking any hash or signature. A bad line raises a BadInput that names it."""
    for number, line in _record_lines(stream, name):
        where = f"{name}:{number}"
        fields = _parse_object(line)
        if fields is None:
            raise BadInput(f"{where}: it is not a JSON object in UTF-8.")
        yield vex_records.from_fields(fields, where)


def _scan(streams: Streams, name: str, trust: Trust, keep: Callable[[Record], None]) -> _Scan:
    """Hash every line, and hand each valid record to `keep`."""
    nothing_to_verify = trust.allow_unsigned and not streams.has_sidecars
    hashes: dict[int, str] = {}
    line_of_id: dict[str, int] = {}
    first_error: BadInput | None = None
    # Vex sums the lines as it would write them, and other tools sum them as they stand.
    sum_as_saved = sha256()
    sum_as_rewritten = sha256()
    separator = b""

    for number, line in _record_lines(streams.data, name):
        where = f"{name}:{number}"
        fields = _parse_object(line)
        if fields is None:
            raise _unreadable_line(streams, where)

        members = javascript.stringify_members(fields)
        rewritten = javascript.join_members(members, order=fields)
        sum_as_saved.update(separator + line)
        sum_as_rewritten.update(separator + rewritten.encode())
        separator = b"\n"
        signed_form = vex_records.signed_form(members)
        hashes[number] = hash_text(signed_form)

        try:
            # Reading the signed form, and not the line, drops all that the signature does not cover.
            record = vex_records.from_original(signed_form, where)
            first_line = line_of_id.setdefault(record.id, number)
            if first_line != number:
                raise BadInput(f"{where}: it has the id of {name}:{first_line}, and ids must be unique.")
        except BadInput as error:
            if nothing_to_verify:
                raise
            first_error = first_error or error
        else:
            keep(record)

    checksums = [f"sha256:{checksum.hexdigest()}" for checksum in (sum_as_saved, sum_as_rewritten)]
    return _Scan(hashes, checksums, first_error)


def _unreadable_line(streams: Streams, where: str) -> NotAuthentic | BadInput:
    """Return the error for a line that is not JSON. Sidecars show that a tool wrote the file, and so it was damaged."""
    if streams.has_sidecars:
        return NotAuthentic(f"{where} is damaged")
    return BadInput(f"Nothing was imported: {where} is not a JSON object in UTF-8.", "mend or remove that line")


def _check_signature(sidecar: IO[bytes] | None, hashes: dict[int, str], name: str, trust: Trust) -> bool:
    """Raise unless the records are those that were signed, in that order. Return whether there is a signature."""
    root_hasher = vex_records.RootHasher()
    for record_hash in hashes.values():
        root_hasher.add(record_hash)
    root_hash = root_hasher.result()
    if sidecar is None:
        return trust.check(root_hash, signature=None)

    claims = _read_sidecar(sidecar) or {}
    try:
        claimed_hashes = list(claims["record_hashes"])
        signature = b64decode(claims["signature"], validate=True)
    except (KeyError, TypeError, ValueError):
        raise NotAuthentic("the signature file is damaged") from None

    count = len(hashes)
    if count != len(claimed_hashes) or count != claims.get("record_count"):
        raise NotAuthentic(f"the file has {count:,} records, which is not the number that was signed")
    for number, claimed_hash in zip(hashes, claimed_hashes, strict=True):
        if hashes[number] != claimed_hash:
            raise NotAuthentic(f"{name}:{number} is not the record that was signed in that place")
    if root_hash != claims.get("root_hash"):
        raise NotAuthentic("the records do not have the root hash that was signed")
    return trust.check(root_hash, signature)


def _check_meta(sidecar: IO[bytes], count: int, checksums: list[str]) -> None:
    claims = _read_sidecar(sidecar)
    if claims is None:
        raise NotAuthentic("the meta file is damaged")

    claimed_checksum = claims.get("checksum")
    if claimed_checksum is not None and claimed_checksum not in checksums:
        raise NotAuthentic("the records do not have the checksum in the meta file")

    claimed_count = claims.get("record_count")
    # When Vex writes the meta file without the records at hand, it gives no checksum and a count of 0.
    if not claimed_checksum and not claimed_count:
        return
    if claimed_count is not None and claimed_count != count:
        raise NotAuthentic(f"the file has {count:,} records, which is not the number in the meta file")


def _record_lines(stream: IO[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    """Yield each line that is neither blank nor a comment, with its number."""
    empty_lines = EmptyLines()
    read_line = partial(stream.readline, _MAX_LINE_BYTES + 1)
    for number, raw_line in enumerate(iter(read_line, b""), start=1):
        if len(raw_line) > _MAX_LINE_BYTES or too_many_values(raw_line):
            raise TooLarge(f"{name}:{number} is over {_MAX_LINE_BYTES >> 20} MiB or {MAX_VALUES:,} values.")
        line = raw_line.removeprefix(codecs.BOM_UTF8).strip()
        if line and not line.startswith(b"#"):
            yield number, line
            continue
        try:
            empty_lines.add(number)
        except OverLimit as error:
            raise TooLarge(f"{name} was refused, because {error}.") from None


def _read_sidecar(sidecar: IO[bytes]) -> JsonObject | None:
    """Return the object that a sidecar holds, or None if it is damaged."""
    data = sidecar.read(_MAX_SIDECAR_BYTES + 1)
    if len(data) > _MAX_SIDECAR_BYTES or too_many_values(data):
        raise TooLarge(
            f"Nothing was imported: a sidecar is over {_MAX_SIDECAR_BYTES >> 20} MiB or {MAX_VALUES:,} values.",
            "ask its sender for a file for each subject",
        )
    return _parse_object(data)


def _parse_object(data: bytes) -> JsonObject | None:
    """Return the JSON object in these bytes, or None if there is none within our limits on size and depth."""
    if too_many_values(data):
        return None
    try:
        value = javascript.parse(data.decode())
    except (ValueError, RecursionError):
        return None
    if not isinstance(value, dict) or too_deep(value):
        return None
    return value
