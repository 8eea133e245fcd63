"""Vex's `.vmig.jsonl`, with its meta and signature files.

The signature covers the records and their order. It does not cover the meta file, nor `signed_at` and `public_key`
in the signature file, so nothing is taken from those.
"""

import codecs
import io
import json
import struct
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import IO, Any

from blake3 import blake3
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sourcekeep.errors import BadInput, TooLarge
from sourcekeep.ledger.base.times import iso, iso_second
from sourcekeep.ledger.importers.json_values import too_deep
from sourcekeep.ledger.importers.limits import MAX_VALUES, EmptyLines, OverLimit, too_many_values
from sourcekeep.ledger.log.checkpoints import encode_base64
from sourcekeep.repair.formats import javascript
from sourcekeep.repair.formats.records import (
    PRODUCER,
    Record,
    Streams,
    VectorSpace,
    describe,
    described,
    text_in,
    time_in,
)
from sourcekeep.repair.formats.trust import NotAuthentic, Trust, digest, public_key

FORMAT = "vmig"
SUFFIX = ".vmig.jsonl"
_VERSION = "1.0.0"
_SIGNATURE_VERSION = "0.4.0"
_MOST_LINE_BYTES = 32 << 20
_MOST_SIDECAR_BYTES = 256 << 20
_ORDER = (
    *("id", "text", "vector", "model", "dims", "namespace", "agent_id", "metadata"),
    *("created_at", "source_store", "vex_version"),
)
# Vex leaves a field out of a record's hash if every JavaScript object inherits its name. Anyone could add one.
_UNSIGNED = frozenset(
    (
        *("constructor", "hasOwnProperty", "isPrototypeOf", "propertyIsEnumerable", "toLocaleString", "toString"),
        *("valueOf", "__proto__", "__defineGetter__", "__defineSetter__", "__lookupGetter__", "__lookupSetter__"),
    )
)


def sidecars(path: Path) -> tuple[Path, Path]:
    """Where the signature and the meta file of this file go."""
    stem = path.name.removesuffix(".jsonl")
    return path.with_name(f"{stem}.sig"), path.with_name(f"{stem}.meta.json")


def recognises(head: bytes) -> bool:
    """Tell whether a file begins with a Vex record."""
    lines = (line for line in io.BytesIO(head) if line.strip() and not line.lstrip().startswith(b"#"))
    first = next(lines, b"")
    if too_many_values(first):  # it cannot be parsed, and reading it will say so
        return b'"vex_version"' in first
    return "vex_version" in (_object(first) or {})


def read_records(stream: IO[bytes], name: str) -> Iterator[Record]:
    """Stream a file's records, WITHOUT verifying them. A bad line is a BadInput that names it."""
    for number, line in _lines(stream, name):
        if (fields := _object(line)) is None:
            raise BadInput(f"{name}:{number}: it is not a JSON object in UTF-8.")
        yield _record(fields, f"{name}:{number}")


def read(streams: Streams, name: str, trust: Trust, keep: Callable[[Record], None]) -> bool:
    """Hand each record to `keep`, and return whether the file is signed. Only then are the records verified."""
    hashes: dict[int, str] = {}  # by line
    id_lines: dict[str, int] = {}
    as_saved, as_written = sha256(), sha256()  # Vex sums what it would write, and other tools the lines themselves
    fault: BadInput | None = None  # it waits, since a file that was tampered with must be called that
    for number, line in _lines(streams.data, name):
        where = f"{name}:{number}"
        if (fields := _object(line)) is None:
            if streams.signature is None and streams.meta is None:
                message = f"Nothing was imported: {where} is not a JSON object in UTF-8."
                raise BadInput(message, "mend or remove that line")
            raise NotAuthentic(f"{where} is damaged")
        members = javascript.members(fields)
        separator = b"\n" if hashes else b""
        as_saved.update(separator + line)
        as_written.update(separator + javascript.join(members, fields).encode())
        form = _signed_form(members)
        hashes[number] = digest(form)
        try:
            record = from_original(form, where)
            if (first := id_lines.setdefault(record.id, number)) != number:
                raise BadInput(f"{where}: it has the id of {name}:{first}, and ids must be unique.")
        except BadInput as error:
            if streams.signature is None and streams.meta is None and trust.allow_unsigned:
                raise
            fault = fault or error
        else:
            keep(record)
    signed = _check_signature(streams.signature, hashes, name, trust)
    if streams.meta is not None:
        _check_meta(streams.meta, len(hashes), [f"sha256:{each.hexdigest()}" for each in (as_saved, as_written)])
    if fault:
        raise fault
    return signed


def from_original(original: str, where: str = "") -> Record:
    return replace(_record(javascript.parse(original), where), format=FORMAT, original=original)


def write(records: Iterable[Record], out: Streams, signer: Ed25519PrivateKey, now: float) -> None:
    """Write the records and both sidecars. Each hash goes to the signature file as its record is written."""
    assert out.signature and out.meta
    root_hash, checksum, count = _RootHash(), sha256(), 0
    out.signature.write(b'{\n  "record_hashes": [')
    for record in records:
        line = _signed_form(javascript.members(_fields(record)))
        record_hash = digest(line)
        out.data.write(f"{line}\n".encode())
        out.signature.write(b"," if count else b"")
        out.signature.write(f'\n    "{record_hash}"'.encode())
        checksum.update(b"\n" if count else b"")
        checksum.update(line.encode())
        root_hash.add(record_hash)
        count += 1
    root = root_hash.result()
    signature = {
        "vex_version": _SIGNATURE_VERSION,
        "signed_at": iso_second(now),
        "record_count": count,
        "root_hash": root,
        "public_key": public_key(signer),
        "signature": encode_base64(signer.sign(root.encode())),
    }
    meta = {
        "exported_at": iso_second(now),
        "source_store": PRODUCER,
        "record_count": count,
        "checksum": f"sha256:{checksum.hexdigest()}",
        "vex_version": _VERSION,
    }
    other_fields = json.dumps(signature, indent=2).removeprefix("{")
    out.signature.write(f"\n  ],{other_fields}\n".encode())
    out.meta.write(f"{json.dumps(meta, indent=2)}\n".encode())


class _RootHash:
    """The digest of the records' hashes as a JSON array, which is never built."""

    def __init__(self) -> None:
        self._hasher = blake3(b"[")
        self._separator = ""

    def add(self, record_hash: str) -> None:
        self._hasher.update(f'{self._separator}"{record_hash}"'.encode())
        self._separator = ","

    def result(self) -> str:
        return "blake3:" + self._hasher.copy().update(b"]").hexdigest()


def _lines(stream: IO[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    """The lines that are neither blank nor a remark, with their numbers."""
    empty_lines = EmptyLines()
    for number, raw in enumerate(iter(partial(stream.readline, _MOST_LINE_BYTES + 1), b""), 1):
        if len(raw) > _MOST_LINE_BYTES or too_many_values(raw):
            raise TooLarge(f"{name}:{number} is over {_MOST_LINE_BYTES >> 20} MiB or {MAX_VALUES:,} values.")
        line = raw.removeprefix(codecs.BOM_UTF8).strip()
        if line and not line.startswith(b"#"):
            yield number, line
            continue
        try:
            empty_lines.add(number)
        except OverLimit as error:
            raise TooLarge(f"{name} was refused, because {error}.") from None


def _object(text: bytes) -> dict[str, Any] | None:
    if too_many_values(text):
        return None
    try:
        value = javascript.parse(text.decode())
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and not too_deep(value) else None


def _claims(sidecar: IO[bytes]) -> dict[str, Any] | None:
    text = sidecar.read(_MOST_SIDECAR_BYTES + 1)
    if len(text) > _MOST_SIDECAR_BYTES or too_many_values(text):
        message = f"Nothing was imported: a sidecar is over {_MOST_SIDECAR_BYTES >> 20} MiB or {MAX_VALUES:,} values."
        raise TooLarge(message, "ask its sender for a file for each subject")
    return _object(text)


def _signed_form(members: Mapping[str, str]) -> str:
    others = [key for key in members if key not in _ORDER and key not in _UNSIGNED]
    return javascript.join(members, [*(key for key in _ORDER if key in members), *others])


def _check_signature(sidecar: IO[bytes] | None, hashes: dict[int, str], name: str, trust: Trust) -> bool:
    root_hash = _RootHash()
    for each in hashes.values():
        root_hash.add(each)
    root = root_hash.result()
    if sidecar is None:
        return trust.check(root, None)
    claims = _claims(sidecar) or {}
    try:
        listed, signature = list(claims["record_hashes"]), b64decode(claims["signature"], validate=True)
    except (KeyError, TypeError, ValueError):
        raise NotAuthentic("the signature file is damaged") from None
    if len(hashes) != len(listed) or len(hashes) != claims.get("record_count"):
        raise NotAuthentic(f"the file has {len(hashes):,} records, which is not the number that was signed")
    for (number, found), expected in zip(hashes.items(), listed, strict=True):
        if found != expected:
            raise NotAuthentic(f"{name}:{number} is not the record that was signed in that place")
    if root != claims.get("root_hash"):
        raise NotAuthentic("the records do not have the root hash that was signed")
    return trust.check(root, signature)


def _check_meta(sidecar: IO[bytes], count: int, checksums: list[str]) -> None:
    claims = _claims(sidecar)
    if claims is None:
        raise NotAuthentic("the meta file is damaged")
    if claims.get("checksum") not in (None, *checksums):
        raise NotAuthentic("the records do not have the checksum in the meta file")
    # When Vex writes the meta file without the records at hand, it gives no checksum and a count of 0.
    if claims.get("record_count") not in (None, count) and (claims.get("checksum") or claims["record_count"]):
        raise NotAuthentic(f"the file has {count:,} records, which is not the number in the meta file")


def _record(fields: Mapping[str, Any], where: str) -> Record:
    if fault := _fault(fields):
        raise BadInput(f"{where}: it is not a Vex record: {fault}.")
    metadata, ours = fields.get("metadata") or {}, fields.get("source_store") == PRODUCER
    measured = text_in(metadata.get("embedding_space")) if ours else ""
    space = VectorSpace(text_in(fields.get("model")) or None, len(fields.get("vector") or ()), measured or None)
    record = Record(
        text_in(str(fields["id"])),
        text_in(fields.get("text")),
        where,
        time=time_in(fields.get("created_at")),
        space=space if space.dimensions else None,
    )
    return described(record, metadata, ours=ours)


def _fault(fields: Mapping[str, Any]) -> str | None:
    text, vector = fields.get("text"), fields.get("vector")
    if type(fields.get("id")) not in (str, int) or fields["id"] == "":
        return "it needs an 'id'"
    if (text is None and vector is None) or not isinstance(text, str | None):
        return "it needs 'text' as a string, or a 'vector'"
    if vector is not None and not (isinstance(vector, list) and set(map(type, vector)) <= {int, float}):
        return "'vector' must be a list of numbers"
    if vector is not None and fields.get("dims") not in (None, len(vector)):
        return f"'dims' is not the vector's length, {len(vector)}"
    return None if isinstance(fields.get("metadata"), dict | None) else "'metadata' must be an object"


def _fields(record: Record) -> dict[str, Any]:
    if record.format == FORMAT:
        fields: dict[str, Any] = {"vex_version": _VERSION} | javascript.parse(record.original)
        metadata = fields.get("metadata") or {}
        named = str(metadata.get("user_id", "")) == record.subject
        return fields if named else fields | {"metadata": metadata | {"user_id": record.subject}}
    space = record.space
    return {
        "id": record.id,
        "text": record.text,
        "vector": list(struct.unpack(f"<{space.dimensions}f", record.vector)) if space else None,
        "model": space and space.model,
        "dims": space and space.dimensions,
        "namespace": None,
        "metadata": describe(record) | ({"embedding_space": space.fingerprint} if space else {}),
        "created_at": None if record.time is None else iso(record.time),
        "source_store": PRODUCER,
        "modality": "text",
        "vex_version": _VERSION,
    }
