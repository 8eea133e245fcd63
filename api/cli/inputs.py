"""Read the small files that commands are given."""

from pathlib import Path

from sourcekeep.api.settings.record_files import existing
from sourcekeep.errors import BadInput
from sourcekeep.ledger.base import storage
from sourcekeep.ledger.base.storage import PathOrUrl


def read_bytes(file: PathOrUrl) -> bytes:
    """Read all of a file, or of an object in S3."""
    if isinstance(file, Path):
        return existing(file).read_bytes()
    storage.require_object_name(file)
    return file.read_bytes()


def read_text(path: PathOrUrl) -> str:
    """Read a key, a receipt or a checkpoint, all of which are Unicode."""
    from sourcekeep.ledger.base.decoding import unicode_text

    content = read_bytes(path)
    try:
        return unicode_text(content)
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not Unicode text, at byte {error.start:,}.", "save it as UTF-8") from None
