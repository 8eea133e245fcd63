"""Tables of questions and answers whose headings are none of the usual ones."""

import pytest

from support.importing import outcome, turns

pytestmark = pytest.mark.sqlite_only

PAIR = [("user", "Is it raining today?"), ("assistant", "It is not raining.")]
ROW = ",".join(text for _, text in PAIR)


@pytest.mark.parametrize(
    "header",
    ["FAQ Question,FAQ Answer", "Question asked,Answer given", "query,generatedAnswer", "Frage,Antwort", "问题,答案"],
)
def test_a_heading_that_names_a_question_or_an_answer_stands_in(header):
    assert turns(f"{header}\n{ROW}\n") == PAIR


def test_a_usual_heading_comes_before_one_that_may_stand_in():
    assert turns(f"expected answer,question,answer\nIt may be raining.,{ROW}\n") == PAIR


@pytest.mark.parametrize("header", ["question,has answer,x", "question,answer id,x", "question,good answer,bad answer"])
def test_a_heading_that_leaves_a_doubt_does_not_stand_in(header):
    texts, (refusal,) = outcome(f"{header}\n{ROW},It may be.\n")
    assert not texts
    assert "--column" in refusal.reason
