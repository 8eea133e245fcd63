"""Write a signed Vex file with its two sidecars, one record at a time."""

import json
from collections.abc import Iterable
from hashlib import sha256

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.log.checkpoints import encode_base64
from sourcekeep.repair.formats import javascript, vex_records
from sourcekeep.repair.formats.records import PRODUCER, Record, Streams
from sourcekeep.repair.formats.trust import hash_text, public_key

_SIGNATURE_VERSION = "0.4.0"


def write(records: Iterable[Record], out: Streams, signer: Ed25519PrivateKey, now: float) -> None:
    """Write the records, the signature file and the meta file. `out` must have all three streams.

    Each hash goes to the signature file as its record is written, so memory does not grow with the export.
    """
    assert out.signature and out.meta
    root_hasher = vex_records.RootHasher()
    checksum = sha256()
    count = 0

    out.signature.write(b'{\n  "record_hashes": [')
    for record in records:
        members = javascript.stringify_members(vex_records.to_fields(record))
        line = vex_records.signed_form(members)
        record_hash = hash_text(line)
        out.data.write(f"{line}\n".encode())
        if count:
            out.signature.write(b",")
            checksum.update(b"\n")
        out.signature.write(f'\n    "{record_hash}"'.encode())
        checksum.update(line.encode())
        root_hasher.add(record_hash)
        count += 1

    root_hash = root_hasher.result()
    signature = {
        "vex_version": _SIGNATURE_VERSION,
        "signed_at": iso_second(now),
        "record_count": count,
        "root_hash": root_hash,
        "public_key": public_key(signer),
        "signature": encode_base64(signer.sign(root_hash.encode())),
    }
    # These fields continue the object that the list of hashes began.
    remaining_fields = json.dumps(signature, indent=2).removeprefix("{")
    out.signature.write(f"\n  ],{remaining_fields}\n".encode())

    meta = {
        "exported_at": iso_second(now),
        "source_store": PRODUCER,
        "record_count": count,
        "checksum": f"sha256:{checksum.hexdigest()}",
        "vex_version": vex_records.VERSION,
    }
    out.meta.write(f"{json.dumps(meta, indent=2)}\n".encode())
