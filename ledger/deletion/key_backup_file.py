"""Write and read the file of a key backup: the keys and the journal, under a passphrase.

It is a line of magic, a line of JSON (ledger, salt), and one AES-256-GCM value whose key is scrypt(passphrase) and
whose associated data is those two lines.
"""

import glob
import json
import os
from dataclasses import dataclass
from pathlib import Path

import orjson
from sqlalchemy import func, select

from sourcekeep.errors import BadInput, NotFound
from sourcekeep.ledger.base import storage
from sourcekeep.ledger.base.s3 import S3Url
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.core import backup_records
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.deletion import shredding
from sourcekeep.ledger.journal.journal import Entry
from sourcekeep.ledger.keys import waiting_keys
from sourcekeep.ledger.keys.keystore import KeyId, WrappedKey
from sourcekeep.ledger.keys.sealing import SALT_BYTES, Damaged, key_from_passphrase, seal, unseal
from sourcekeep.ledger.keys.wrapping import PLAIN, Wrapping

MAGIC = b"sourcekeep key backup 2\n"
MAGIC_1 = b"sourcekeep key backup 1\n"  # the same layout, but the passphrase was read in another way
# What the key store notes of the last backup: its time, and the newest segment and key set whose keys it has.
TIME_MARK = "backed_up"
NEWEST_SEGMENT_MARK = "backed_up_segment"
KEY_REVISION_MARK = "backed_up_key_set"
BEGUN_MARK = "backup_begun"  # 1 once keys have been taken out for a backup, whether or not it was finished
LOCK = "key_backup"  # Backups take turns under it, so that no older one lands last. It is taken before the ledger's.
_WHAT_TO_GIVE = "give a file that 'sourcekeep keys backup' wrote"


@dataclass(frozen=True)
class Contents:
    """What a key backup holds."""

    ledger: str  # its id
    roots: list[bytes]
    keys: list[WrappedKey]
    journal: list[Entry]
    wrapping: Wrapping  # how the root key was held, and so how a restore holds it


@dataclass(frozen=True)
class Written:
    """A key backup that has just been written."""

    keys: int
    version: int  # it holds no key of a deletion up to this version of the ledger


def write(ledger: Ledger, file: PathOrUrl, passphrase: bytes) -> Written:
    """Back up the ledger's keys and journal, replacing the file in one step."""
    salt = os.urandom(SALT_BYTES)
    header = MAGIC + orjson.dumps({"ledger": ledger.id, "salt": salt.hex()}) + b"\n"
    file_key = key_from_passphrase(passphrase, salt)

    with ledger.locks.hold(LOCK):
        # The backup holds no key of a deletion that was committed before this block. A later one knows to rewrite it.
        with ledger.exclusive():
            shredding.finish_deletions(ledger)
            ledger.update_journals()
            with ledger.read() as tx:
                newest_segment = tx.db.execute(select(func.max(SegmentRow.id))).scalar() or 0
            newest_key_set = max(ledger.key_sets.stored_revisions())
            contents = _gather(ledger)
            ledger.keystore.set_mark(BEGUN_MARK, 1)

        _store(ledger, file, header + seal(file_key, _encode(contents), header))
        ledger.keystore.set_mark(TIME_MARK, int(tx.clock.own))
        ledger.keystore.set_mark(NEWEST_SEGMENT_MARK, newest_segment)
        ledger.keystore.set_mark(KEY_REVISION_MARK, newest_key_set)
        backup_records.record_backup(ledger, "keys", file, tx.clock.own)
    return Written(keys=len(contents.keys), version=tx.version)


def beginnings(ledger_id: str) -> tuple[bytes, ...]:
    """Return the ways in which a key backup of this ledger may begin."""
    first_field = orjson.dumps({"ledger": ledger_id}).removesuffix(b"}")
    return MAGIC + first_field, MAGIC_1 + first_field


def is_managed(ledger: Ledger, file: PathOrUrl) -> bool:
    """Return whether this is the key backup that the settings name, which Sourcekeep keeps up to date."""
    managed = ledger.config.key_backup
    return managed is not None and storage.resolve(file) == storage.resolve(managed)


def read(path: PathOrUrl, passphrase: bytes) -> Contents:
    """Open a key backup. Raise BadInput if it is none, if it is damaged, or if the passphrase is wrong."""
    if not storage.is_file(path):
        raise NotFound(f"There is no file {path}.", _WHAT_TO_GIVE)
    data = path.read_bytes()
    if data.startswith(MAGIC):
        candidates = [passphrase]
    elif data.startswith(MAGIC_1):
        candidates = _version_1_readings(passphrase)
    else:
        raise BadInput(f"{path} is not a key backup.", _WHAT_TO_GIVE)

    for candidate in candidates:
        contents = _try_to_open(data, candidate)
        if contents:
            return contents
    raise BadInput(f"The passphrase is wrong, or {path} is damaged. Nothing was changed.")


def _gather(ledger: Ledger) -> Contents:
    roots, all_keys = ledger.keystore.dump()
    keys = [key for key in all_keys if key.id.kind != waiting_keys.KIND]  # A backup would far outlive what they seal.
    journal = list(ledger.journals[0].shelf.entries())
    wrapping = ledger.root_wrapping() or PLAIN
    return Contents(ledger=ledger.id, roots=roots, keys=keys, journal=journal, wrapping=wrapping)


def _store(ledger: Ledger, file: PathOrUrl, data: bytes) -> None:
    """Write the backup, and remove the older keys that would otherwise stay under its name."""
    if isinstance(file, Path):
        _remove_leftovers(file)
    storage.write_private(file, data)
    if isinstance(file, S3Url) and is_managed(ledger, file):
        file.delete_earlier_versions(*beginnings(ledger.id))


def _remove_leftovers(path: Path) -> None:
    """Remove the temporary files of writes that were killed, which hold keys too."""
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.????????"):
        leftover.unlink()


def _version_1_readings(passphrase: bytes) -> list[bytes]:
    """Return the ways in which version 1 may have read a passphrase: a variable's as it was, but a file's decoded."""
    text = passphrase.decode(json.detect_encoding(passphrase), "replace")
    decoded = text.rstrip("\r\n").encode()
    if decoded == passphrase:
        return [passphrase]
    return [passphrase, decoded]


def _try_to_open(data: bytes, passphrase: bytes) -> Contents | None:
    try:
        magic, header_line, sealed = data.split(b"\n", 2)
        header = orjson.loads(header_line)
        file_key = key_from_passphrase(passphrase, bytes.fromhex(header["salt"]))
        body = unseal(file_key, sealed, magic + b"\n" + header_line + b"\n")
    except (Damaged, KeyError, TypeError, ValueError):
        return None
    return _decode(header["ledger"], body)


def _encode(contents: Contents) -> bytes:
    fields = {
        "roots": contents.roots,
        "keys": [[*key.id, key.root, key.wrapped] for key in contents.keys],
        "journal": [list(entry) for entry in contents.journal],
        "wrapping": str(contents.wrapping),
    }
    return orjson.dumps(fields, default=bytes.hex)


def _decode(ledger_id: str, body: bytes) -> Contents:
    fields = orjson.loads(body)
    roots = [bytes.fromhex(root) for root in fields["roots"]]
    keys = [
        WrappedKey(KeyId(segment, kind, revision), bytes.fromhex(root), bytes.fromhex(wrapped))
        for segment, kind, revision, root, wrapped in fields["keys"]
    ]
    journal = [Entry(kind, name, version, bytes.fromhex(value)) for kind, name, version, value in fields["journal"]]
    wrapping = Wrapping.parse(fields.get("wrapping", str(PLAIN)))
    return Contents(ledger=ledger_id, roots=roots, keys=keys, journal=journal, wrapping=wrapping)
