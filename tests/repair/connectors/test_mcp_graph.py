import json

from sourcekeep.repair.connectors.locations import SinkSpec


def test_a_purge_keeps_what_others_wrote_under_a_repeated_entity_name(tmp_path):
    theirs = {"type": "entity", "name": "alice", "entityType": "person", "observations": ["drinks tea"]}
    ours = theirs | {"observations": ["lives in Bonn [sourcekeep 1.a]"]}
    path = tmp_path / "memory.jsonl"
    path.write_text(f"{json.dumps(theirs)}\n{json.dumps(ours)}\n")

    with SinkSpec(kind="mcp-memory", path=path).target("graph", "purge") as sink:
        sink.remove({item.id for item in sink.held() if item.marks})
        assert [item.text for item in sink.held() if item.text] == ["alice: drinks tea"]
