"""docs/openapi.json is the contract of the HTTP API. After a change that you meant, run `make openapi`."""

import json
from pathlib import Path

from sourcekeep.api.server.server import create_app

COMMITTED = Path(__file__).parents[2] / "docs/openapi.json"


def described():
    return create_app(service=None, jobs=None).openapi()


def test_the_server_is_as_the_committed_document_describes_it():
    assert described() == json.loads(COMMITTED.read_text())


if __name__ == "__main__":
    COMMITTED.write_text(json.dumps(described(), indent=1, ensure_ascii=False) + "\n")
