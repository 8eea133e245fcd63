"""What a pipeline is shown of the events that capture recorded."""

from support import pipelines
from support.keep import event
from support.made_up_credentials import GITHUB, noise

SHOWING = """
def rebuild(subject, batches):
    for batch in batches:
        yield {"text": " ".join(event["id"] for event in batch["events"]), "metadata": {"options": batch["options"]}}
"""


def shown(keep, events):
    """Return the options of each batch, by the ids of its events."""
    keep.ingest(events)
    pipelines.add_store(keep, SHOWING)
    keep("repair", "notes")
    return {item["text"]: item["metadata"]["options"] for item in pipelines.items(keep)}


def added(add, **more):
    return {"add": add, "scope": {"user_id": "ann"}, "metadata": {}, "infer": True, **more}


def test_the_interleaved_events_of_two_adds_make_two_batches_that_have_all_their_options(keep):
    recorded = {
        "a1": added("a", metadata={"topic": "tea"}),
        "b1": added("b", infer=False),
        "a2": added("a", metadata={"topic": "tea", "reply": "Noted."}, prompt="Be brief."),
        "b2": added("b", infer=False),
    }
    events = [event("ann", "mem0", id, "Noted.", replay=options) for id, options in recorded.items()]
    assert shown(keep, events) == {"a1 a2": recorded["a2"], "b1 b2": recorded["b1"]}


def test_events_without_options_take_their_scope_from_the_name_of_their_history(keep):
    events = [
        event("ann", "mem0 agent=the helper run=7", "1", "Hi."),
        event("ann", "mem0 agent=the helper run=7", "2", "Hello.", replay={"add": "of another program"}),
        event("ann", "mem0 agent=the helper run=7", "3", "Likes tea.", mem0_id="m1"),
        event("ann", "mem0 agent=the helper run=7", "4", "Bye."),
        event("shop", "mem0 agent=shop", "5", "Hi."),
        event("ann", "mem0 and other things", "6", "Hi."),
    ]
    scope = {"user_id": "ann", "agent_id": "the helper", "run_id": "7"}
    assert shown(keep, events) == {
        "1 2": {"scope": scope},
        "3": {"memory": "m1", "scope": scope, "metadata": {}},
        "4": {"scope": scope},
        "5": {"scope": {"agent_id": "shop"}},
        "6": {},
    }


def test_credentials_are_masked_in_the_options_too(keep):
    options = added("a", metadata={"api_key": noise(32)}, prompt=f"Push as {GITHUB}.")
    masked = added("a", metadata={"api_key": "[masked]"}, prompt="Push as [masked].")
    assert shown(keep, [event("ann", "mem0", "1", "Noted.", replay=options)]) == {"1": masked}
