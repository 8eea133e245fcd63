"""A kill or a full disk at every durable write leaves a ledger that verifies, and work that is whole or not begun."""

from itertools import count

import pytest

from support.faults import full_disk, killed
from support.keep import DAY, PEOPLE, event

NEW = [event("bobby-s", "ticket-three", "3", "My ticket is TK-3131."), event("carol", "h", "1", "My order is CC-1001.")]
ALL = [each["text"] for each in PEOPLE]


def prepare(keep, operation):
    """The command, and the events that it leaves."""
    if operation == "ingest":
        return ["ingest", keep.file(NEW)], ALL + [each["text"] for each in NEW]
    if operation == "erase subject":
        return ["erase", "--subject", "alice-s", "--yes"], ALL[3:]
    if operation == "erase event":
        return ["erase", "--history", "ticket-one", "--event", "1", "--yes"], ALL[1:]
    if operation == "sweep":
        keep.ingest(NEW[1:], "--retention", "short")
        keep("repair", "notes")
        keep.advance(10 * DAY)
        return ["sweep"], ALL
    if operation == "restore":
        keep("backup", keep.folder / "backup")
        keep("erase", "--subject", "alice-s", "--yes")
        keep.ingest(NEW)
        return ["restore", keep.folder / "backup", "--yes"], ALL[3:]
    return {"rotate": ["keys", "rotate"], "activation": ["repair", "notes", "--full"]}[operation], ALL


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("fault", [full_disk, killed])
@pytest.mark.parametrize(
    "operation", ["ingest", "erase subject", "erase event", "sweep", "rotate", "restore", "activation"]
)
def test_a_fault_at_every_write(built, tmp_path, operation, fault):
    command, after = prepare(built, operation)
    before = built.texts()
    for step in count(1):
        keep = built.copy(tmp_path / str(step))
        interrupted = fault(keep, command, step)
        keep("verify")
        texts = keep.texts()
        assert texts == after or (interrupted and texts == before), step
        if fault is full_disk and interrupted and operation.startswith("erase"):
            said = "has taken effect" in keep.message, "try again" in keep.message
            assert said == (texts == after, texts == before), keep.message
        assert set(keep.items()) <= set(texts)
        assert operation != "activation" or keep.items() == ALL
        assert keep.sql("SELECT id FROM deletions WHERE receipt = '{}'") == []
        if not interrupted:
            break
        keep(*command)
        assert keep.texts() == after
        if operation == "rotate":
            announced = keep("audit", "--action", "keys.rotate")["entries"][-1]["details"]["verifier_key"]
            assert keep("checkpoint")["verifier_key"] == announced
    assert step > 3
