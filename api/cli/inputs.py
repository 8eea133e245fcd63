"""Read the small files that commands are given."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sourcekeep.api.cli import terminal
from sourcekeep.errors import BadInput, NotFound, UsageError
from sourcekeep.ledger.base import storage
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.results import Skipped

if TYPE_CHECKING:
    from sourcekeep.repair.quality.probe import Probe
    from sourcekeep.repair.recall.search import Query


def read_bytes(file: PathOrUrl) -> bytes:
    """Read all of a file, or of an object in S3."""
    if isinstance(file, Path):
        return existing(file).read_bytes()
    storage.require_object_name(file)
    return file.read_bytes()


def existing(path: Path) -> Path:
    """Return the path, after checking that it exists and is not a folder."""
    if not path.exists():
        raise NotFound(f"There is no file {path}.")
    if path.is_dir():
        raise BadInput(f"{path} is a folder.", "name the files in it")
    return path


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


def read_queries(path: Path, default_subject: str | None) -> "list[Query]":
    """Read the queries of a JSON Lines file. `default_subject` is for those that name no subject."""
    from sourcekeep.repair.recall.search import Query

    queries = []
    for _, record in _read_records(path, required=["query"]):
        queries.append(Query(record["query"], record["subject"] or default_subject))
    return queries


def read_probes(path: Path) -> "list[tuple[str, Probe]]":
    """Read the probes of a JSON Lines file, each after its place in the file."""
    from sourcekeep.repair.quality.probe import Probe

    probes = []
    for where, record in _read_records(path, required=["subject", "question", "answer"]):
        try:
            probes.append((where, Probe.of(record)))
        except ValueError as error:
            raise BadInput(f"{where}: {error}.") from None
    return probes


def _read_records(path: Path, required: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each object of a JSON Lines file, after its place. Results follow their order, so none is skipped."""
    from sourcekeep.ledger.importers.json_values import read_values

    with existing(path).open("rb") as stream:
        for value in read_values(stream, str(path)):
            if isinstance(value, Skipped):
                raise BadInput(f"{value.where}: {value.reason}.")
            try:
                record = _as_record(value.data, required)
            except ValueError as error:
                raise BadInput(f"{value.where}: {error}.") from None
            yield value.where, record


def _as_record(data: object, required: list[str]) -> dict[str, Any]:
    """Return an object with lower-case keys and its required fields as text. Raise ValueError if it lacks one."""
    from sourcekeep.ledger.importers.fields import name_of

    record: dict[str, Any] = {}
    if isinstance(data, dict):
        record = {key.strip().lower(): value for key, value in data.items()}
    record["subject"] = name_of(record.get("subject"), "subject")

    for key in required:
        value = record.get(key)
        if isinstance(value, bool | list | dict | None) or not str(value).strip():
            raise ValueError(f"it needs '{key}'")
        record[key] = str(value)
    return record
