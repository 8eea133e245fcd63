"""A real Graphiti is replayed on Kuzu, in an interpreter that lacks Sourcekeep."""

import subprocess

import pytest

from support import pipelines
from support.frameworks import answer_graphiti, frameworks_python, pipeline_settings
from support.keep import event

CONFIG = """
llm:
  provider: PROVIDER
  model: ${MODEL_NAME:scripted}
  temperature: ${TEMPERATURE:0.5}
  max_tokens: 2000
embedder:
  model: scripted
  dimensions: 64
database:
  provider: kuzu
  providers:
    kuzu:
      db: never-opened
graphiti:
  entity_types:
    - name: Town
      description: A place in which people live
"""
JANUARY, FEBRUARY, MARCH = (f"2026-0{month}-01T10:00:00+00:00" for month in (1, 2, 3))


@pytest.fixture
def declare(keep, server):
    """Declares the store `graph`, whose config names this provider."""

    def declare_store(provider):
        config = keep.folder / "graphiti.yaml"
        config.write_text(CONFIG.replace("PROVIDER", provider))
        keep.configure(server.settings() + pipeline_settings("graphiti", config, frameworks_python()))
        keep("store", "add", "graph", "--kind", "kg", "--pipeline", "agent")

    answer_graphiti(server)
    return declare_store


def test_facts_come_with_their_dates_and_sources_and_go_with_an_erasure(keep, server, declare):
    assert subprocess.run([frameworks_python(), "-I", "-c", "import sourcekeep"], capture_output=True).returncode == 1
    keep.ingest(
        [
            event("alice", "first", "1", "I live in Leiden.", time=JANUARY),
            event("alice", "first", "2", "I live in Utopia.", time=JANUARY, role="system"),
            event("alice", "second", "1", "I work at Acme.", time=FEBRUARY),
            event("alice", "third", "1", "I live in Delft.", time=MARCH),
            event("alice", "third", "2", "I work at Acme.", time=MARCH),
            event("bobby", "first", "1", "I live in Ouagadougou.", time=JANUARY),
        ]
    )
    declare("openai")
    keep("repair", "graph")

    facts = {}
    for item in pipelines.items(keep, "graph", "--subject", "alice"):
        dates = [item["metadata"][name] for name in ("created_at", "valid_at", "invalid_at")]
        facts[item["text"]] = (*dates, sorted(source["history"] for source in item["sources"]))
    assert facts == {
        "alice lives in Leiden.": (JANUARY, JANUARY, MARCH, ["first"]),
        "alice works at Acme.": (FEBRUARY, FEBRUARY, None, ["second", "third"]),
        "alice lives in Delft.": (MARCH, MARCH, None, ["third"]),
    }
    requests = server.bodies("responses")
    assert {request["temperature"] for request in requests} == {0.5}
    assert "A place in which people live" in str(requests)
    assert not any("Leiden" in str(request) and "Ouagadougou" in str(request) for request in requests)
    assert not (keep.folder / "never-opened").exists()

    keep("erase", "--subject", "alice", "--yes")
    [left] = pipelines.items(keep, "graph")
    assert [left["fact"][part] for part in ("subject", "predicate", "object")] == ["bobby", "LIVES_IN", "Ouagadougou"]


def test_another_providers_model_is_asked_for_chat_completions(keep, server, declare):
    keep.ingest([event("alice", "first", "1", "I live in Leiden.")])
    declare("anthropic")
    keep("repair", "graph")
    assert keep.items("graph") == ["alice lives in Leiden."] and server.bodies("responses") == []
