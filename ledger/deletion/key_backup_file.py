"""The file of a key backup: the keys and the journal, under a passphrase.

It is a line of magic, a line of JSON (ledger, salt), and one AES-256-GCM value whose key is scrypt(passphrase) and
whose associated data is those two lines.
"""

import glob
import json
import os
from dataclasses import dataclass
from pathlib import Path

import orjson
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt
from sqlalchemy import func, select

from sourcekeep.errors import BadInput, NotFound
from sourcekeep.ledger.base import files
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.deletion import shredding
from sourcekeep.ledger.journal.journal import Entry
from sourcekeep.ledger.keys.keystore import KeyId, WrappedKey
from sourcekeep.ledger.keys.sealing import KEY_BYTES, Damaged, seal, unseal

MAGIC, MAGIC_1 = b"sourcekeep key backup 2\n", b"sourcekeep key backup 1\n"
TIME_MARK = "backed_up"
NEWEST_SEGMENT_MARK = "backed_up_segment"


@dataclass(frozen=True)
class Contents:
    ledger: str
    roots: list[bytes]
    keys: list[WrappedKey]
    journal: list[Entry]


@dataclass(frozen=True)
class Written:
    keys: int
    version: int  # it holds no key of a deletion up to this version of the ledger


def write(ledger: Ledger, path: Path, passphrase: bytes) -> Written:
    salt = os.urandom(16)
    header = MAGIC + orjson.dumps({"ledger": ledger.id, "salt": salt.hex()}) + b"\n"
    key = _derive(passphrase, salt)
    with ledger.exclusive():  # so that the backup holds no key of a deletion that was committed before it
        shredding.finish_deletions(ledger)
        ledger.update_journals()
        with ledger.read() as tx:
            newest = tx.db.execute(select(func.max(SegmentRow.id))).scalar() or 0
        roots, keys = ledger.keystore.dump()
        rows = [[*row.id, row.root, row.wrapped] for row in keys]
        body = {"roots": roots, "keys": rows, "journal": list(map(list, ledger.journals[0].shelf.entries()))}
        for leftover in path.parent.glob(f".{glob.escape(path.name)}.????????"):  # of a write that was killed
            leftover.unlink()
        files.write_private(path, header + seal(key, orjson.dumps(body, default=bytes.hex), header))
        ledger.keystore.set_mark(TIME_MARK, int(tx.clock.own))
        ledger.keystore.set_mark(NEWEST_SEGMENT_MARK, newest)
    return Written(len(keys), tx.version)


def read(path: Path, passphrase: bytes) -> Contents:
    if not path.is_file():
        raise NotFound(f"There is no file {path}.", "give a file that 'sourcekeep keys backup' wrote")
    data = path.read_bytes()
    if not data.startswith((MAGIC, MAGIC_1)):
        raise BadInput(f"{path} is not a key backup.", "give a file that 'sourcekeep keys backup' wrote")
    for candidate in _as_version_1_took_it(passphrase) if data.startswith(MAGIC_1) else [passphrase]:
        if contents := _open(data, candidate):
            return contents
    raise BadInput(f"The passphrase is wrong, or {path} is damaged. Nothing was changed.")


def _as_version_1_took_it(passphrase: bytes) -> list[bytes]:
    """It took a variable's bytes as they were, but decoded those of a file."""
    decoded = passphrase.decode(json.detect_encoding(passphrase), "replace").rstrip("\r\n")
    return list(dict.fromkeys([passphrase, decoded.encode()]))


def _open(data: bytes, passphrase: bytes) -> Contents | None:
    try:
        magic, line, sealed = data.split(b"\n", 2)
        header = orjson.loads(line)
        key = _derive(passphrase, bytes.fromhex(header["salt"]))
        body = orjson.loads(unseal(key, sealed, magic + b"\n" + line + b"\n"))
    except (Damaged, KeyError, TypeError, ValueError):
        return None
    keys = [WrappedKey(KeyId(*row[:3]), bytes.fromhex(row[3]), bytes.fromhex(row[4])) for row in body["keys"]]
    entries = [Entry(kind, name, version, bytes.fromhex(value)) for kind, name, version, value in body["journal"]]
    return Contents(header["ledger"], list(map(bytes.fromhex, body["roots"])), keys, entries)


def _derive(passphrase: bytes, salt: bytes) -> bytes:
    return Scrypt(salt, KEY_BYTES, n=2**17, r=8, p=1).derive(passphrase)
