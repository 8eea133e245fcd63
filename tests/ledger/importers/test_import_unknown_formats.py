"""Formats that nobody has written an importer for, made by renaming and nesting the keys of known ones."""

import json
import random
import re
import shlex
from pathlib import Path

import pytest

from sourcekeep.ledger.histories.event_records import Record
from support.histories import WRITERS, lines, model_call, node, otlp, span, tree
from support.importing import everything, outcome, records, turns

SAID = ["My sister lives in Leiden.", "Which train goes there on Sunday?", "Thanks"]
# Some of these mean something to an importer, and some mean nothing.
NEW_KEYS = [
    "body",
    "who",
    "kind",
    "items",
    "entry",
    "payload",
    "data",
    "value",
    "text",
    "message",
    "sender",
    "x1",
    "zq",
]
VARIANTS = 60
FOLDER = Path(__file__).with_name("hard-cases")
HARD_CASES = {
    case["files"][0]: case
    for case in json.loads((FOLDER / "expected.json").read_bytes())
    if len(case["files"]) == 1 and ".json" in case["files"][0] and not case.get("refused")
}


def tree_of_replies():
    below = []
    for words in reversed(SAID):
        reply = {"sender": "Assistant", "isCreatedByUser": False, "text": f"Noted: {words[::-1]}", "children": below}
        below = [{"sender": "User", "isCreatedByUser": True, "text": words, "children": [reply]}]
    return [{"conversationId": "chat", "messagesTree": below}]


def flat_log():
    log = []
    for words in SAID:
        log += [{"history": "chat", "role": "user", "text": words}]
        log += [{"history": "chat", "role": "assistant", "text": f"Noted: {words[::-1]}"}]
    return log


def values_of(content):
    try:
        return [json.loads(content)]
    except ValueError:
        return [json.loads(line) for line in content.splitlines()]


KNOWN = {write.__name__: values_of(write(SAID)) for write in WRITERS if write.__name__ != "csv"}
KNOWN |= {"tree": tree_of_replies(), "native": flat_log()}


# Seeds that have each found a fault.
TELLING_SEEDS = {
    "claude-code-history.jsonl": [1068, 2052, 2145],
    "copilot-cli-events.jsonl": [2303, 2452, 2550],
    "gemini-cli-checkpoint.json": [2147],
    "gemini-cli-session.json": [1042, 1077],
    "gemini-cli-session.jsonl": [1038, 2113, 2186, 2566],
    "hermes-session.json": [1026, 1077],
    "langfuse-object-inputs.json": [1030, 1031, 1100, 1143, 2058, 2073, 2113, 2512, 2639],
    "langfuse-trace.json": [1014, 1042, 2026, 2112, 2556],
    "open-webui-export.json": [2291, 3548],
    "openclaw-session.jsonl": [2187],
    "qwen-code-session.jsonl": [1026, 2378],
    "slack-channel-day.json": [1078, 2126],
    "vercel-ui-tool-parts.json": [1076, 2041, 2113],
}


def reshape(values, seed):
    """Rename some keys and put the values of some into an object of their own, in the same way throughout."""
    chance = random.Random(seed)
    renamed_share = chance.choice([0.1, 0.3, 0.6, 1])
    nested_share = chance.choice([0, 0.1, 0.3])
    taken = set(re.findall(r'"(\w+)":', json.dumps(values)))
    changes = {}

    def change_of(key):
        if key not in changes:
            new_key = key
            if chance.random() < renamed_share:
                new_key = chance.choice([*(each for each in NEW_KEYS if each not in taken), f"{key}_of", f"k{key}"])
                taken.add(new_key)
            changes[key] = new_key, chance.choice(NEW_KEYS) if chance.random() < nested_share else None
        return changes[key]

    def reshaped(data):
        if isinstance(data, list):
            return [reshaped(item) for item in data]
        if not isinstance(data, dict):
            return data
        changed = {}
        for key, value in data.items():
            new_key, inner_key = change_of(key)
            changed[new_key] = {inner_key: reshaped(value)} if inner_key else reshaped(value)
        return changed

    return lines(reshaped(values))


def is_right(results):
    """The person said just what they said, and each of the three replies is the assistant's."""
    persons = [each.text for each in results if each.role == "user"]
    replies = [each.text for each in results if each.role == "assistant"]
    return persons == SAID and len(replies) == 3 and all(re.search("Reply|Noted", reply) for reply in replies)


def is_accepted(results):
    return all(isinstance(each, Record) for each in results)


def suggested_mapping(results):
    """Return the options that a refusal suggests, or None if it leaves something for the user to fill in."""
    suggestion = re.search("This may read it: (.*) --dry-run", getattr(results[0], "reason", ""))
    if not suggestion or "SPEAKER" in suggestion[1]:
        return None
    words = shlex.split(suggestion[1])
    options = {"--map": {}, "--role": {}}
    for flag, value in zip(words[::2], words[1::2], strict=True):
        options[flag].update([value.split("=", 1)])
    return {"mapping": options["--map"], "roles": options["--role"]}


@pytest.mark.parametrize("name", KNOWN)
def test_it_is_read_rightly_or_refused(name):
    outcomes = {seed: everything(reshape(KNOWN[name], seed)) for seed in range(VARIANTS)}
    assert [seed for seed, results in outcomes.items() if is_accepted(results) and not is_right(results)] == []


@pytest.mark.parametrize("name", HARD_CASES)
def test_a_changed_hard_case_is_read_rightly_or_refused(name):
    case = HARD_CASES[name]
    values = values_of((FOLDER / name).read_text())
    for seed in [*range(VARIANTS // 2), *TELLING_SEEDS.get(name, [])]:
        results = everything(reshape(values, seed))
        if not is_accepted(results):
            continue
        assert [each.text for each in results if each.role == "user" and not each.branch] == case["user"], seed
        assert [text for text in case["present"] if not any(text in each.text for each in results)] == [], seed


def renamed(name, old, new):
    return (FOLDER / name).read_text().replace(f'"{old}"', f'"{new}"')


@pytest.mark.parametrize(
    ("name", "key", "kept"),
    [
        ("cursor-transcript.jsonl", "input", "notes/shopping.txt"),
        ("qwen-code-session.jsonl", "response", "tent; mugs x2; torch"),
        ("vercel-ui-tool-parts.json", "output", "delayed by fog"),
        ("copilot-cli-events.jsonl", "result", "exit code 0"),
    ],
)
def test_a_tools_data_under_another_name_is_kept(name, key, kept):
    assert any(kept in record.text for record in records(renamed(name, key, "zq")))


@pytest.mark.parametrize(
    ("name", "key", "seen"),
    [
        ("adk-session.json", "text", "parts[].zq'"),
        ("adk-spans.json", "gcp.vertex.agent.llm_response", "it has a model's reply"),
        ("copilot-cli-events.jsonl", "content", "'data.zq'"),
        ("gemini-cli-session.jsonl", "toolCalls", "it has in 'zq[].status' what this format has under 'toolCalls'"),
        ("hermes-session.json", "tool_calls", "under 'tool_calls'"),
        ("langfuse-trace.json", "observations", "under 'observations'"),
        ("qwen-code-session.jsonl", "subtype", "it has in 'zq' what this format has under 'subtype'"),
        ("langfuse-object-inputs.json", "output", "it has text in 'zq'"),
        ("librechat-tree.json", "children", "it holds other messages"),
        ("slack-channel-day.json", "attachments", "it has text in 'zq[]."),
        ("smolagents-steps.json", "observations", "it has text in 'zq'"),
    ],
)
def test_words_under_another_name_are_reported(name, key, seen):
    _, skips = outcome(renamed(name, key, "zq"))
    assert seen in skips[0].reason


@pytest.mark.parametrize("name", ["openai", "sharegpt", "langchain", "native"])
def test_the_mapping_that_a_refusal_suggests_reads_it_rightly(name):
    suggestions = 0
    for seed in range(VARIANTS // 2):
        content = reshape(KNOWN[name], seed)
        if options := suggested_mapping(everything(content)):
            results = everything(content, **options)
            assert is_accepted(results) and is_right(results), seed
            suggestions += 1
    assert suggestions > VARIANTS // 10


def test_a_join_is_a_notice_without_its_subtype():
    assert records(renamed("slack-channel-day.json", "subtype", "zq"))[0].role == "system"


@pytest.mark.parametrize(
    ("name", "key"), [("librechat-tree.json", "children"), ("langfuse-trace.json", "observations")]
)
def test_a_list_that_has_become_an_object_is_reported(name, key):
    assert not is_accepted(everything(nested((FOLDER / name).read_text(), key, "zq")))


def test_a_text_that_has_become_an_object_or_a_list_is_not_lost():
    changed = (FOLDER / "gemini-cli-session.json").read_text().replace('"output"', '"text": {"zq": "kept"}, "output"')
    assert any("kept" in record.text for record in records(changed))
    assert is_right(everything(json.dumps(KNOWN["chatgpt"]).replace('"parts"', '"text"')))


@pytest.mark.parametrize(
    ("old", "new"), [('"content_type": "text"', '"content_type": {"zq": "text"}'), ('"n5", "message"', '"n5", "zq"')]
)
def test_a_chatgpt_message_in_another_shape_is_reported(old, new):
    export = json.dumps(KNOWN["chatgpt"])
    assert old in export and not is_accepted(everything(export.replace(old, new)))


def nested(content, key, inner_key):
    def nest(fields):
        return fields | {key: {inner_key: fields[key]}} if key in fields else fields

    return lines([json.loads(json.dumps(value), object_hook=nest) for value in values_of(content)])


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("claude-code-resumed-parent.jsonl", "isSidechain"),
        ("langfuse-object-inputs.json", "role"),
        ("librechat-flat.json", "error"),
        ("slack-channel-day.json", "subtype"),
    ],
)
def test_a_field_that_decides_the_role_is_not_guessed_at(name, key):
    assert not is_accepted(everything(nested((FOLDER / name).read_text(), key, "zq")))


@pytest.mark.parametrize(("old", "new"), [('"text":', '"zq":'), (':"text"', ':"markdown"')])
def test_a_products_reply_in_a_block_of_another_shape_is_reported(old, new):
    log = values_of((FOLDER / "claude-code-resumed-parent.jsonl").read_text())
    changed = json.loads(json.dumps(log, separators=(",", ":")).replace(old, new))
    texts, (skip,) = outcome(lines(changed))
    assert (texts, skip.where) == (["The release is due on 3 March."], "file:2")


def test_a_file_in_which_the_person_would_have_only_placeholders_is_refused():
    assert not is_accepted(everything(nested(json.dumps(KNOWN["chatgpt"][0]), "content", "text")))


def test_times_are_not_taken_for_the_persons_words():
    _, (skip,) = outcome(lines([{"text": "2026-03-01T09:30:00Z", "data": {"said": "Hi"}}]))
    assert "times or ids" in skip.reason


@pytest.mark.parametrize(
    ("name", "new_keys"),
    [
        ("langfuse-object-inputs.json", {"content": "text", "timestamp": "zq"}),
        ("smolagents-steps.json", {"task": "zq", "step_number": "x1"}),
    ],
)
def test_the_prompts_that_a_call_repeats_are_not_taken_for_the_whole_chat(name, new_keys):
    content = (FOLDER / name).read_text()
    for old, new in new_keys.items():
        content = content.replace(f'"{old}":', f'"{new}":')
    assert not is_accepted(everything(content))


def with_keys(data, **new_keys):
    content = json.dumps(data)
    for old, new in new_keys.items():
        assert f'"{old}":' in content
        content = content.replace(f'"{old}":', f'"{new}":')
    return content


GROK = json.loads((FOLDER / "grok-export.json").read_bytes())
CLAUDE_TREE = {
    "current_leaf_message_uuid": "b",
    "chat_messages": [
        {"uuid": "a", "sender": "human", "text": "Hi"},
        {"uuid": "b", "parent_message_uuid": "a", "sender": "assistant", "text": "Hello"},
    ],
}
CLAUDE_BLOCKS = {
    "chat_messages": [
        {"sender": "human", "content": [{"type": "text", "value": "Hi"}]},
        {"sender": "human", "text": "Are you there?"},
        {"sender": "assistant", "text": "", "content": [{"type": "tool_use", "name": "search", "input": {"q": "x"}}]},
    ]
}
CODEX = [
    {"type": "event_msg", "payload": {"type": "user_message", "message": "Hi"}},
    {"type": "response_item", "payload": {"type": "message", "role": "user", "content": "Hi"}},
    {"type": "response_item", "payload": {"type": "function_call", "name": "ls", "arguments": "{}"}},
    {"type": "response_item", "payload": {"type": "function_call_output", "output": "a.txt"}},
]
AI_STUDIO = {"chunkedPrompt": {"chunks": [{"role": "user", "text": "Hi"}, {"role": "user", "driveImage": {"id": "x"}}]}}
VERCEL = json.loads((FOLDER / "vercel-ui-tool-parts.json").read_bytes())
SLACK_BOT = {
    "type": "message",
    "ts": "1763370060.000200",
    "bot_id": "B1",
    "text": "Poll",
    "blocks": [{"type": "section", "text": {"type": "mrkdwn", "text": "Lunch?"}}],
}


@pytest.mark.parametrize(
    ("data", "new_keys", "seen"),
    [
        (KNOWN["chatgpt"][0], {"n3": "zq"}, "an id that is not its key in 'mapping'"),
        (KNOWN["chatgpt"][0], {"parent": "zq"}, "linked by 'key' and 'zq'"),
        (tree(node("a", "root", "user", "Hi", recipient="all")), {"recipient": "zq"}, "under 'recipient'"),
        (GROK, {"response_id": "zq"}, "linked by 'zq' and 'parent_response_id'"),
        (GROK, {"parent_response_id": "zq"}, "linked by 'response_id' and 'zq'"),
        (GROK, {"response_id": "x1", "parent_response_id": "zq"}, "linked by 'x1' and 'zq'"),
        (CLAUDE_TREE, {"parent_message_uuid": "zq"}, "linked by 'uuid' and 'zq'"),
        (CLAUDE_BLOCKS, {"text": "zq"}, "it has text in 'zq'"),
        (CLAUDE_BLOCKS, {"content": "zq"}, "it has in 'zq[].type' what this format has under 'content'"),
        (CLAUDE_BLOCKS, {"type": "zq"}, "data of an unknown kind"),
        (CODEX, {"message": "zq"}, "it has no 'message', and has data in 'zq'"),
        (CODEX, {"content": "zq"}, "it has no 'content'"),
        (CODEX, {"role": "zq"}, "it has no 'role'"),
        (CODEX, {"arguments": "zq"}, "it has no 'arguments'"),
        (CODEX, {"output": "zq"}, "it has no 'output'"),
        (AI_STUDIO, {"driveImage": "zq"}, "has data in 'zq.id'"),
        (VERCEL, {"type": "zq"}, "data of an unknown kind"),
        (SLACK_BOT, {"text": "zq"}, "it has no 'text', and has data in 'zq.type'"),
        (SLACK_BOT, {"blocks": "zq"}, "what this format has under 'blocks'"),
        (otlp(span("s", 0, {}, trace="ab" * 16)), {"traceId": "zq"}, "it has in 'zq' what this format has under"),
    ],
    ids=lambda value: "+".join(value)[:40] if isinstance(value, dict) else "",
)
def test_a_products_renamed_field_is_named(data, new_keys, seen):
    assert is_accepted(everything(data))
    _, skips = outcome(with_keys(data, **new_keys))
    assert seen in skips[0].reason


def test_a_chatgpt_node_under_another_key_is_found_by_its_children():
    chat = tree(node("a", "root", "user", "Hi"), node("b", "former", "assistant", "Hello"))
    chat["mapping"]["a"]["children"] = ["b"]
    assert [record.branch for record in records(chat)] == [None, None]


def test_a_reply_in_another_attribute_is_named_and_the_prompts_are_kept():
    texts, skips = outcome(json.dumps(KNOWN["otel"][0]).replace("gen_ai.output.messages", "zq"))
    assert SAID[-1] in texts and "its reply is in 'zq'" in skips[0].reason


def test_log_records_without_ids_give_each_turn_once():
    assert is_right(records(with_keys(KNOWN["otel"][0], spanId="body", traceId="zq")))


def test_a_call_that_failed_has_no_reply_among_its_other_sentences():
    said = [("user", "Hi"), ("assistant", "Hello"), ("user", "Are you there?")]
    attributes = model_call(said, [])
    attributes |= {"input.value": attributes["gen_ai.input.messages"], "error.message": "The model is not there."}
    assert turns(otlp(span("s", 0, attributes))) == said
