"""Say what became of a request that met an outage after its commit. To try again would be the wrong advice."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from sourcekeep.errors import KeyMissing, OutOfStep, SourcekeepError, StorageFailure, Unfinished
from sourcekeep.ledger.base.listing import first_few


@dataclass(frozen=True)
class Effect:
    """What a transaction brings about, in words for whoever asked for it."""

    what: str  # the subject of a sentence
    check: str  # the command that shows how it stands
    receipts: tuple[str, ...] = ()


def effect_of_deletions(receipt_ids: Sequence[str]) -> Effect | None:
    """Describe the deletions that have these receipts. Return None if there are none."""
    if not receipt_ids:
        return None
    listed = first_few(list(receipt_ids))
    return Effect(
        what=f"The deletion {listed}, which makes its data unreadable,",
        check=f"sourcekeep receipt show {receipt_ids[0]}",
        receipts=tuple(receipt_ids),
    )


@contextmanager
def after_commit(effect: Effect | None) -> Iterator[None]:
    """Run the steps that follow the commit of `effect`, and report an outage in them as Unfinished."""
    try:
        yield
    except (StorageFailure, KeyMissing, OutOfStep, OSError) as error:
        if effect is None or isinstance(error, Unfinished):
            raise
        raise Unfinished(
            f"{effect.what} has taken effect, but is not finished. {_cause(error)} "
            "Once that is mended, the server or the next command finishes it, so there is no need to repeat it.",
            f"mend that, then: {effect.check}",
            details={"receipts": list(effect.receipts)},
        ) from error


def in_doubt(effect: Effect, error: StorageFailure) -> StorageFailure:
    """Return the error to raise for a commit whose answer never came."""
    return StorageFailure(
        f"{effect.what} may or may not have taken effect. {error.message}",
        f"once that is mended, see whether it did: {effect.check}",
        details={"receipts": list(effect.receipts)},
    )


def _cause(error: SourcekeepError | OSError) -> str:
    if isinstance(error, SourcekeepError):
        return error.message
    filename = error.filename or "A file"
    return f"{filename}: {error.strerror}."
