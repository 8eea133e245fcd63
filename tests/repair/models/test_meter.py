"""The proxy through which a pipeline reaches its models."""

import json

import httpx2 as httpx
import openai
import pytest

from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.meter import Meter
from sourcekeep.repair.models.specs import BUILT_IN, ModelSpec
from sourcekeep.results import Limits
from support import pipelines, providers
from support.keep import PEOPLE, codes, event
from support.pipelines import ASKING, texts

HELLO = [{"role": "user", "content": "said: Hello"}]


@pytest.fixture
def metered(server):
    """Return a function that gives OpenAI's own client on a meter, with the ticket and the budget that it uses."""
    opened = []

    def start(*models):
        models = models or [ModelSpec(name="remote", backend="openai", model="scripted", url=f"{server.url}/v1")]
        budget = Budget(Limits())
        meter = Meter(models, budget)
        ticketing = meter.ticket(is_withdrawn=lambda: False)
        ticket = ticketing.__enter__()
        opened.append((meter, ticketing))
        return openai.OpenAI(base_url=meter.url, api_key=ticket.key, max_retries=0), ticket, budget

    yield start
    for meter, _ in opened:
        meter.close()


@pytest.fixture
def asking(keep, server):
    keep.ingest(PEOPLE)
    keep.configure(server.settings(more="max_output_tokens = 16"))
    pipelines.add_store(keep, ASKING, 'models = ["remote"]\nconcurrency = 1')
    return keep


def test_it_forwards_chats_streams_responses_and_embeddings_and_counts_them(metered, server):
    client, ticket, budget = metered()
    output = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}]
    usage = {"input_tokens": 5, "output_tokens": 2}
    setattr(server, "v1/responses", lambda body: (200, {"status": "completed", "output": output, "usage": usage}))

    assert client.chat.completions.create(model="scripted", messages=HELLO).choices[0].message.content == "Hello"
    stream = client.chat.completions.create(model="remote", messages=HELLO, stream=True)
    assert [chunk.choices[0].delta.content for chunk in stream] == ["Hello"]
    assert client.responses.create(model="scripted", input="Hello").output_text == "Hi"
    assert client.embeddings.create(model="scripted", input=["a b"]).data[0].embedding == server.vector("a b")

    sent = [json.loads(body) for _, _, body in server.posts]
    assert sent[0]["max_tokens"] == sent[2]["max_output_tokens"] == 1024
    assert sent[2]["store"] is False
    assert ticket.key not in str(server.posts)
    assert ticket.tokens == budget.spent().tokens == server.tokens + 7
    assert ticket.failure is None


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("chat/completions", {"model": "other", "messages": HELLO}, "not among its writers"),
        ("chat/completions", {"model": "scripted"}, "not in OpenAI's format"),
        ("chat/completions", {"model": "scripted", "messages": [{"content": [{"type": "image_url"}]}]}, "than text"),
        ("responses", {"model": "scripted", "input": "x", "previous_response_id": "r"}, "cannot be known"),
        ("responses", {"model": "scripted", "input": "x", "tools": [{"type": "web_search"}]}, "own tools"),
        ("files", {}, "something other"),
    ],
)
def test_what_cannot_be_reserved_is_refused_and_fails_the_subject(metered, server, path, body, cause):
    client, ticket, _ = metered()
    reply = httpx.post(f"{client.base_url}{path}", json=body, headers=client.auth_headers, trust_env=False)
    assert reply.status_code == 402
    assert cause in ticket.failure.message
    assert server.posts == []


def test_the_limit_goes_by_the_name_that_every_server_keeps_to_unless_that_is_refused(metered, server):
    client, ticket, budget = metered()
    client.chat.completions.create(model="scripted", messages=HELLO, max_completion_tokens=30)
    refusals = {"max_tokens": "Use 'max_completion_tokens' instead.", "top_p": "Unsupported parameter: 'top_p'."}
    providers.refusing(server, {field: (400, providers.error(message)) for field, message in refusals.items()})
    client.chat.completions.create(model="scripted", messages=HELLO, max_tokens=40, top_p=0.1)

    first, *_, last = server.bodies("chat/completions")
    assert first == {"model": "scripted", "messages": HELLO, "max_tokens": 30}
    assert last == {"model": "scripted", "messages": HELLO, "max_completion_tokens": 40}
    assert ticket.tokens == budget.spent().tokens == server.tokens


def test_a_response_is_given_room_to_think_and_one_that_passes_its_limit_ends_the_run(metered, server):
    def respond(body):
        thought = 9000 if body["input"] == "Hard" else min(2000, body["max_output_tokens"])
        usage = {"input_tokens": 5, "output_tokens": thought, "output_tokens_details": {"reasoning_tokens": thought}}
        status = "incomplete" if thought < 2000 else "completed"
        return 200, {"status": status, "output": [{"type": "reasoning"}], "usage": usage}

    setattr(server, "v1/responses", respond)
    client, ticket, budget = metered()
    assert client.responses.create(model="scripted", input="Easy").status == "completed"
    assert [body["max_output_tokens"] for body in server.bodies("responses")] == [1024, 2024]

    with pytest.raises(openai.APIStatusError, match="no limit on spending"):
        client.responses.create(model="scripted", input="Hard")
    assert ticket.tokens == budget.spent().tokens == 15 + 1024 + 2000 + 9000


def test_another_key_is_refused(metered, server):
    client, ticket, _ = metered()
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="the agent's own").chat.completions.create(model="scripted", messages=HELLO)
    assert "OPENAI_API_KEY" in ticket.failure.message
    assert server.posts == []


@pytest.mark.models
def test_it_serves_local_models(metered):
    client, ticket, budget = metered(BUILT_IN["minilm"], BUILT_IN["smollm2-135m"])
    assert len(client.embeddings.create(model="minilm", input="A cat. " * 500).data[0].embedding) == 384

    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    text = {"format": {"type": "json_schema", "name": "reply", "schema": schema | {"additionalProperties": False}}}
    reply = client.responses.create(model="smollm2-135m", input="Are you ok?", text=text, max_output_tokens=24)
    assert json.loads(reply.output_text).keys() == {"ok"}
    assert ticket.tokens == budget.spent().tokens > 200


def test_a_reply_that_was_cut_off_fails_the_subject_though_the_pipeline_swallows_it(asking, server):
    server.cut_at = 2
    report = asking("repair", "notes", exit=6)
    assert "was cut off" in report["reasons"][0]["message"]
    assert report["generation"] is None


def test_a_limit_is_hard_and_the_next_repair_goes_on_from_the_subjects_that_were_finished(asking, server):
    asking.ingest([event(f"person-{number}", "h", "1", "A few words. " * 4) for number in range(16)])
    need = asking("drill", "notes")["spent"]["tokens"]
    server.tokens = 0

    limit = need // 2 + 230  # A call reserves about that much more than it takes.
    asking("store", "set", "notes", "--max-tokens", limit)
    assert codes(asking("repair", "notes", exit=6)) == ["max_tokens"]
    assert 0 < server.tokens <= limit

    asking("store", "set", "notes", "--unset", "max-tokens")
    assert asking("repair", "notes")["spent"]["tokens"] < 0.7 * need
    assert len(texts(asking)) == 21


def test_a_client_that_is_made_on_import_is_metered_too(asking, server):
    source = """
        KEY = os.environ["OPENAI_API_KEY"]
        def rebuild(subject, batches):
            body = {"model": "scripted", "messages": [{"role": "user", "content": "said: A few more words."}]}
            try:
                post("/chat/completions", body, KEY)
            except OSError:
                pass
            yield {"text": "Done."}
    """
    pipelines.write(asking, source)
    assert asking("drill", "notes")["spent"]["model_calls"] == 2
    server.cut_at = 1
    assert not asking("drill", "notes", exit=6)["passed"]


def test_policy_hides_a_class_from_a_pipeline_if_it_does_from_any_of_its_models(asking, server):
    asking.configure('[retention.private]\nsource = "9d"\nremote_models = false')
    asking.ingest([event("alice-s", "clinic", "1", "My diagnosis is private.")], "--retention", "private")

    assert "policy_denied" in codes(asking("repair", "notes", exit=4))
    asking("repair", "notes", "--accept-loss")
    assert "diagnosis" not in str(server.seen)
    assert asking("erase", "--subject", "bobby-s", "--yes")["receipt"]["not_covered"]["remote_models"] == ["remote"]
