"""What a user is told to do once an adopted store has gone."""

import pytest

from support.keep import event


@pytest.mark.parametrize(
    ("options", "command"),
    [([], "sourcekeep repair agent"), (["--keep-copy"], "sourcekeep store restore agent --sink SINK")],
)
def test_the_verdict_says_how_to_bring_a_lost_store_back(keep, options, command):
    keep.ingest([event("ada", "monday", "1", "I live in Leiden.")])
    memory = keep.folder / "MEMORY.md"
    memory.write_text("- I live in Leiden.\n")
    keep("store", "adopt", "agent", memory, "--subject", "ada", *options)
    keep("drill", "agent")
    assert keep("recoverable", "agent")["next_step"] is None

    memory.unlink()
    _, printed, _ = keep.run("store", "read", "agent")
    assert "Next: sourcekeep recoverable agent" in printed
    assert keep("recoverable", "agent")["next_step"] == f"if it is lost, {command}"
