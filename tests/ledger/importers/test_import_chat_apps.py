"""The exports of LibreChat, Open WebUI and Grok, in which each chat is a tree."""

import html
import io
import json
import zipfile

import pytest

from sourcekeep.ledger.importers import json_cutting
from support.importing import everything, outcome, records, turns

pytestmark = pytest.mark.sqlite_only

START = 1_760_000_000


def libre(id, parent, text, *, by_user=True, minute=0, **more):
    fields = {"messageId": id, "parentMessageId": parent or "00000000-0000-0000-0000-000000000000", "text": text}
    sender = "User" if by_user else "Assistant"
    return fields | {"isCreatedByUser": by_user, "sender": sender, "createdAt": START + 60 * minute} | more


def libre_chat(*messages, key="messages"):
    return {"conversationId": "chat", "exportAt": "11:02:45 GMT+0000", key: list(messages)}


def webui(id, parent, content, *, by_user=True, minute=0, **more):
    role = "user" if by_user else "assistant"
    return {"id": id, "parentId": parent, "role": role, "content": content, "timestamp": START + 60 * minute} | more


def webui_chat(*messages, leaf=None, **more):
    history = {"messages": {message["id"]: message for message in messages}, "currentId": leaf}
    return {"id": "chat", "user_id": "u1", "created_at": START, "chat": {"id": "", "history": history}} | more


def grok(id, parent, text, *, by_user=True, minute=0, **more):
    time = {"$date": {"$numberLong": str((START + 60 * minute) * 1000)}}
    fields = {"_id": id, "message": text, "sender": "human" if by_user else "ASSISTANT", "create_time": time}
    return {"response": fields | {"parent_response_id": parent} | more}


def grok_chat(*responses, leaf=None):
    return {"conversation": {"id": "chat", "leaf_response_id": leaf}, "responses": list(responses)}


APPS = pytest.mark.parametrize(
    ("say", "chat"), [(libre, libre_chat), (webui, webui_chat), (grok, grok_chat)], ids=["librechat", "webui", "grok"]
)


def edited(say):
    """A chat whose second prompt was edited. The newest message is not the last that is listed."""
    return [
        say("q", None, "Plan a trip."),
        say("a", "q", "Where to?", by_user=False, minute=1),
        say("new", "a", "To Ghent.", minute=4),
        say("old", "a", "To Leiden.", minute=2),
        say("reply", "old", "Take the train.", by_user=False, minute=3),
    ]


def live(read):
    return [record.text for record in read if not record.branch]


def holders(text, read):
    """Return the role of each record whose original has this text."""
    return [record.role for record in read if text.encode() in record.original]


@APPS
def test_what_was_edited_away_is_on_a_branch(say, chat):
    read = records(chat(*edited(say)))
    assert live(read) == ["Plan a trip.", "Where to?", "To Ghent."]
    assert {record.id: record.branch for record in read if record.branch} == {"old": "old", "reply": "old"}
    assert {(record.subject, record.history) for record in read} == {("ann", "chat")}
    assert read[1].time == START + 60


@pytest.mark.parametrize(("say", "chat"), [(webui, webui_chat), (grok, grok_chat)])
def test_the_leaf_that_the_app_names_is_live(say, chat):
    assert live(records(chat(*edited(say), leaf="reply")))[2:] == ["To Leiden.", "Take the train."]


@APPS
def test_an_edited_opening_leaves_the_live_thread(say, chat):
    messages = [say("q", None, "Hi"), say("a", "q", "Yes?", by_user=False, minute=1), say("r", None, "Hey", minute=2)]
    assert live(records(chat(*messages))) == ["Hey"]


@APPS
def test_the_subject_may_be_in_the_chat(say, chat):
    named = chat(say("q", None, "Hi")) | {"owner": {"mail": "bo@example.org"}, "also_about": ["cy"]}
    [record] = records([named], subject=None, subject_field="owner.mail")
    assert (record.subject, record.also_about[0]) == ("bo@example.org", "cy")


@APPS
def test_a_bad_chat_costs_only_itself(say, chat):
    texts, skips = outcome([chat(say("q", None, "Hi")), {"notes": "Something else."}])
    assert (texts, len(skips)) == (["Hi"], 1)


@pytest.mark.parametrize(
    "export",
    [
        libre_chat(libre("q", None, "Hi"), libre("a", "q", "Hm", isCreatedByUser=None)),
        webui_chat(webui("q", None, "Hi"), webui("a", "q", "Hm", role="narrator")),
        grok_chat(grok("q", None, "Hi"), grok("a", "q", "Hm", sender="narrator")),
    ],
)
def test_an_unknown_speaker_is_reported(export):
    texts, [skip] = outcome(export)
    assert texts == ["Hi"]
    assert skip.where.endswith("message 2")


@pytest.mark.parametrize("key", ["messages", "messagesTree"])
def test_librechat_nests_a_long_chat(key):
    children = []
    for number in reversed(range(300)):
        children = [libre(f"m{number}", f"m{number - 1}", f"Line {number}.", minute=number, children=children)]
    read = records(libre_chat(*children, key=key))
    assert live(read) == [f"Line {number}." for number in range(300)]
    assert holders("Line 299.", read) == ["user"]


def test_librechat_agents_keep_results_inside_calls():
    call = {"type": "tool_call", "id": "c", "name": "weather", "args": '{"town":"Ghent"}', "output": "Showers."}
    older = {"type": "function", "function": {"name": "clock", "arguments": "{}", "output": "Noon."}}
    content = [
        {"type": "think", "think": "I should look."},
        None,
        {"type": "tool_call", "tool_call": call},
        {"type": "tool_call", "tool_call": older},
        {"type": "text", "text": {"value": "Take a coat."}},
        {"type": "error", "error": "Out of tokens."},
    ]
    read = records(libre_chat(libre("a", None, "Take a coat.", by_user=False, content=content)))
    assert [(record.role, record.name, record.text) for record in read] == [
        ("assistant", None, 'weather({"town":"Ghent"})\nclock({})'),
        ("tool", "weather", "Showers."),
        ("tool", "clock", "Noon."),
        ("assistant", None, "Take a coat."),
        ("system", None, "Out of tokens."),
    ]
    assert holders("Showers.", read) == ["tool"]
    assert holders("Take a coat.", read) == holders("I should look.", read) == ["assistant"]


@pytest.mark.parametrize(
    "export",
    [
        libre_chat(libre("q", None, "Sum it up.", files=[{"filename": "a.pdf", "text": "The lease ends in May."}])),
        webui_chat(webui("q", None, "Sum it up.", files=[{"file": {"data": {"content": "The lease ends in May."}}}])),
    ],
)
def test_a_document_is_not_the_persons_words(export):
    assert turns(export) == [("tool", "The lease ends in May."), ("user", "Sum it up.")]
    assert holders("lease", records(export)) == ["tool"]


def quoted(text):
    return html.escape(json.dumps(text))


CALL = f'<details type="tool_calls" done="true" id="c" name="weather" arguments="{quoted("{}")}"'
THOUGHT = (
    '<details type="reasoning" done="true" duration="3">\n<summary>Thought</summary>\n> I should look.\n</details>'
)
ITEMS = [
    {"type": "reasoning", "content": [{"type": "output_text", "text": "I should look."}]},
    {"type": "function_call", "call_id": "c", "name": "weather", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": [{"type": "input_text", "text": "Showers <5 mm."}]},
    {"type": "message", "content": [{"type": "output_text", "text": "Take a coat."}]},
]
IN_ATTRIBUTE = (
    f'{THOUGHT}\n{CALL} result="{quoted("Showers <5 mm.")}">\n<summary>Done</summary>\n</details>\nTake a coat.'
)
IN_BODY = f"{THOUGHT}\n{CALL}>\n<summary>Done</summary>\n{quoted('Showers <5 mm.')}\n</details>\nTake a coat."


@pytest.mark.parametrize(
    ("content", "output"),
    [(IN_ATTRIBUTE, None), (IN_BODY, None), (IN_BODY, ITEMS), ("", ITEMS)],
    ids=["result in an attribute", "result in the body", "both", "items alone"],
)
def test_open_webui_reads_a_reply_alike_in_every_layout(content, output):
    sources = [{"document": ["Showers <5 mm."]}]
    read = records(webui_chat(webui("a", None, content, by_user=False, output=output, sources=sources)))
    assert [(record.role, record.name, record.text) for record in read] == [
        ("assistant", None, "weather({})"),
        ("tool", "weather", "Showers <5 mm."),
        ("assistant", None, "Take a coat."),
    ]
    assert holders("Showers", read) == ["tool"]
    assert holders("I should look.", read) == ["assistant"]


@pytest.mark.parametrize("content", ["", "I look.\nTake a coat.", f"I look.\n{IN_BODY}"])
def test_open_webui_keeps_words_on_their_side_of_a_call(content):
    output = [{"type": "message", "content": [{"type": "output_text", "text": "I look."}]}, *ITEMS]
    read = records(webui_chat(webui("a", None, content, by_user=False, output=output)))
    assert [record.text for record in read] == ["I look.\nweather({})", "Showers <5 mm.", "Take a coat."]
    assert len({record.id for record in read}) == 3
    assert holders("Take a coat.", read) == ["assistant"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"content": "<think>Hm.</think>\nYes."}, [("assistant", "Yes.")]),
        ({"content": "Write <think> first."}, [("assistant", "Write <think> first.")]),
        ({"content": '<details type="reasoning" done="false">\n> Cut sho'}, []),
        ({"content": "", "error": {"content": "No such model."}}, [("system", "No such model.")]),
        ({"content": None, "files": [{"type": "image", "url": "/a.png"}]}, [("assistant", "[file]")]),
    ],
)
def test_open_webui_odd_replies(fields, expected):
    reply = webui("a", "q", "", by_user=False) | fields
    assert turns(webui_chat(webui("q", None, "Hi"), reply))[1:] == expected


def test_open_webui_bare_chats_have_stable_names_and_times():
    first = webui("q", None, "Hi", timestamp=None)
    bare = webui_chat(first)["chat"] | {"timestamp": START * 1000}
    grown = webui_chat(first, webui("a", "q", "Yes?", by_user=False))["chat"] | {"timestamp": START * 1000}
    [record] = records([bare])
    assert record.best_time == START
    assert {later.history for later in records([grown])} == {record.history}


def test_open_webui_warns_of_several_accounts_under_one_subject():
    export = [webui_chat(webui("q", None, "Hi")), webui_chat(webui("q", None, "Yo"), id="other", user_id="u2")]
    warnings = []
    apart = records(export, subject_field="user_id", warn=warnings.append)
    assert ([record.subject for record in apart], warnings) == (["u1", "u2"], [])
    records(export, warn=warnings.append)
    assert "--subject-field user_id" in warnings[0]


def test_grok_without_parents_is_one_thread():
    cited = (
        'Yes.<grok:render card_id="1" type="render_inline_citation">\n<argument name="id">4</argument>\n</grok:render>'
    )
    chat = grok_chat(
        grok("q", None, "Is it far?"),
        grok("a", None, cited, sender="grok-3", minute=1, query="Is it far?", thinking_trace="Hm."),
        grok("r", None, "Draw it.", minute=2),
        grok("b", None, "", by_user=False, minute=3, generated_image_urls=["a.jpg"]),
    )
    read = records({"conversations": [chat]})
    assert live(read) == ["Is it far?", "Yes.", "Draw it.", "[image]"]
    assert holders("Is it far?", read) == ["user"]


def test_grok_without_parents_is_in_order_of_time():
    chat = grok_chat(
        grok("r", None, "Draw it.", minute=2),
        grok("a", None, "Yes.", by_user=False, minute=1),
        grok("q", None, "Is it far?"),
    )
    assert live(records({"conversations": [chat]})) == ["Is it far?", "Yes.", "Draw it."]


def test_a_large_grok_export_is_read_a_chat_at_a_time(monkeypatch):
    monkeypatch.setattr(json_cutting, "MAX_WHOLE_BYTES", 1 << 10)
    monkeypatch.setattr(json_cutting, "MAX_VALUE_BYTES", 1 << 20)
    chats = [grok_chat(grok(f"q{number}", None, "word " * 2000)) for number in range(300)]
    assert len(records({"conversations": chats, "projects": [], "tasks": [], "media_posts": []})) == 300


def test_the_rest_of_groks_download_is_passed_over():
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        folder = "ttl/30d/export_data/u1"
        archive.writestr(f"{folder}/prod-grok-backend.json", json.dumps({"conversations": [grok_chat(*edited(grok))]}))
        archive.writestr(f"{folder}/prod-mc-auth-mgmt-api.json", '{"user": {"name": "Ann of Leiden"}}')
        archive.writestr(f"{folder}/prod-mc-asset-server/a1/content", '[{"role": "user", "content": "An upload."}]')
    assert [record.format for record in everything(packed.getvalue())] == ["grok"] * 5


def test_a_librechat_list_that_was_read_by_position_adds_only_what_is_new(keep, tmp_path):
    messages = [libre("q", None, "Plan a trip."), libre("a", "q", "Where to?", by_user=False, minute=1)]
    path = tmp_path / "chat.json"
    path.write_text(json.dumps(libre_chat(*messages)))
    keep("ingest", path, "--subject", "ann", "--format", "sharegpt")
    assert keep("ingest", path, "--subject", "ann")["events"] == 0

    path.write_text(json.dumps(libre_chat(*messages, libre("r", "a", "To Ghent.", minute=2))))
    assert keep("ingest", path, "--subject", "ann")["events"] == 1
    assert [event["branch"] for event in keep("events")["events"]] == [None] * 3


def test_what_is_typed_while_librechats_agent_works_is_the_persons():
    content = [
        {"type": "activity_label", "activity_label": "Looking for trains"},
        {"type": "tool_call", "tool_call": {"name": "find", "args": "{}", "output": "Two trains."}},
        {"type": "steer", "steer": "Take the bus."},
        {"type": "steer", "steer": "An early one."},
        {"type": "agent_update", "agent_update": {"agentId": "buses"}},
        {"type": "text", "text": "It leaves at six."},
    ]
    read = records(libre_chat(libre("q", None, "Plan a trip."), libre("a", "q", "", by_user=False, content=content)))
    assert [(record.role, record.text) for record in read[1:]] == [
        ("assistant", "find({})"),
        ("tool", "Two trains."),
        ("user", "Take the bus."),
        ("user", "An early one."),
        ("assistant", "It leaves at six."),
    ]
    assert len({record.id for record in read}) == len(read)
    assert [record.text for record in read if b"the bus" in record.original] == ["Take the bus."]


def test_the_reply_that_open_webui_merged_from_several_is_kept():
    reply = webui("a", "q", "By train.", by_user=False, merged={"status": True, "content": "By train or by bus."})
    assert turns(webui_chat(webui("q", None, "How?"), reply))[1] == ("assistant", "By train.\nBy train or by bus.")
