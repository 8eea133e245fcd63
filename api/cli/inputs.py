"""Read the small files that commands are given."""

from pathlib import Path

from sourcekeep.api.cli import terminal
from sourcekeep.api.settings.record_files import existing
from sourcekeep.errors import BadInput, UsageError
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


def read_passphrase(file: Path | None, *, is_new: bool) -> bytes:
    """Return the passphrase of a key backup, from the file, the environment or a prompt.

    Its bytes stay as they are, less the end of a file's line. To decode them would make different ones the same.
    """
    from sourcekeep.api.settings import settings

    if file is not None:
        return existing(file).read_bytes().rstrip(b"\r\n")
    from_environment = settings.passphrase()
    if from_environment:
        return from_environment
    if not terminal.is_interactive():
        raise UsageError("A passphrase is needed.", "set SOURCEKEEP_PASSPHRASE, or pass --passphrase-file")
    return terminal.ask_passphrase("Passphrase of the key backup", is_new=is_new)
