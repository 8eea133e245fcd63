"""Which messages of a tree are on its live thread."""

import pytest

from sourcekeep.ledger.importers.messages import branches

EDITED = {"q": None, "a": "q", "old": "a", "new": "a", "old answer": "old"}


@pytest.mark.parametrize(
    ("parents", "leaf", "aside"),
    [
        pytest.param({}, None, {}, id="empty"),
        pytest.param(EDITED, "new", {"old": "old", "old answer": "old"}, id="named leaf"),
        pytest.param(EDITED, None, {"new": "new"}, id="the last node is live"),
        pytest.param(EDITED, "gone", {"new": "new"}, id="unknown leaf"),
        pytest.param(EDITED, "q", {"a": "a", "old": "old", "old answer": "old", "new": "a"}, id="rewound"),
        pytest.param({"a": None, "b": None}, None, {"a": "a"}, id="edited first message"),
        pytest.param({"a": "zeros", "b": "a", "c": "zeros"}, None, {"a": "a", "b": "a"}, id="named root"),
        pytest.param({"a": None, "b": "a", "d": "lost", "e": "d"}, None, {}, id="lost line"),
        pytest.param({"b": "a", "a": None}, None, {}, id="child first"),
        pytest.param({"a": "b", "b": "a", "c": "b"}, None, {}, id="cycle"),
        pytest.param({"a": "a"}, "a", {}, id="its own parent"),
        pytest.param({str(n + 1): str(n) for n in range(5000)}, "5000", {}, id="deep"),
    ],
)
def test_every_node_is_live_or_on_a_branch(parents, leaf, aside):
    assert branches.find(parents, leaf) == dict.fromkeys(parents) | aside
