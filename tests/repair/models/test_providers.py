"""Providers as they really behave. A run finishes or stops with the true cause, and the bill is within the limit."""

import gzip
import json
import time
from email.utils import formatdate
from itertools import count, repeat

import pytest
from pydantic import ValidationError

from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.errors import Stopped
from sourcekeep.repair.models import calls, workers
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import ModelFailure, Request
from sourcekeep.repair.models.server import ServerEmbedder, ServerWriter
from sourcekeep.repair.models.specs import BUILT_IN, ModelSpec
from sourcekeep.repair.recall.answering import Reader
from sourcekeep.results import Limits
from support import pipelines, providers
from support.keep import PEOPLE, codes, event
from support.models import echo
from support.providers import CONTENT_FILTER, error

PRICES = "usd_per_million_input = 2\nusd_per_million_output = 10"
QUESTION = Request([{"role": "user", "content": "said: Paris is the capital."}], 50)
ANSWER = "Paris is the capital."
RATE_LIMIT = error("Rate limit reached.", code="rate_limit_exceeded")


def spec_of(server, **settings):
    return ModelSpec(**{"name": "m", "backend": "openai", "model": "scripted", "url": f"{server.url}/v1", **settings})


def ask(server, budget=None, request=QUESTION, **settings):
    return calls.complete(ServerWriter(spec_of(server, **settings)), request, budget or Budget(Limits()))


def failure_of(server, budget=None, **settings):
    with pytest.raises(Stopped) as raised:
        ask(server, budget, **settings)
    assert raised.value.code == "model_failed"
    return raised.value.message


def add_notes(keep, server, *options, settings=PRICES, events=PEOPLE):
    keep.configure(server.settings(more=settings))
    keep.ingest(events)
    keep("store", "add", "notes", "--kind", "notes", "--writer", "remote", *options)


@pytest.fixture
def clock(monkeypatch):
    """Let waits pass at once, and return the list of their lengths."""
    waits = []
    real = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(waits))

    def sleep(budget, seconds):
        waits.append(seconds)
        budget.check_time()

    monkeypatch.setattr(Budget, "sleep", sleep)
    return waits


# Reasoning


@pytest.mark.parametrize("shown", ["within", "total", "details", "field", "tags", "parts", "error", "nowhere"])
def test_a_model_is_given_room_to_think_and_is_charged_for_it(server, shown):
    providers.reasoning(server, 1500, shown=shown)
    budget = Budget(Limits())
    assert ask(server, budget).text == ask(server, budget).text == ANSWER
    assert [body["max_tokens"] for body in server.bodies("chat/completions")] == [50, 1050, 4050, 4050]
    assert budget.spent().tokens >= server.tokens
    assert shown == "error" or budget.spent().tokens == server.tokens  # An error gives no usage.


def test_an_answer_that_is_too_long_by_itself_gets_no_more_room(server):
    providers.reasoning(server, 10, shown="within", write=lambda material: "again " * 9000)
    assert not ask(server).finished
    assert len(server.posts) == 2


def test_a_model_that_never_stops_thinking_is_named_as_that(server):
    providers.reasoning(server, 10**6, shown="within")
    assert "still thinking after 16,050 tokens" in failure_of(server)
    assert "still thinking after 350 tokens" in failure_of(server, max_reasoning_tokens=300)
    assert "still thinking" in failure_of(server, backend="vllm", context_tokens=900)
    assert server.bodies("chat/completions")[-1]["max_tokens"] < 900


def test_a_reasoning_writer_builds_a_store_and_stops_at_a_cost_limit(keep, server):
    providers.reasoning(server, 900, shown="total")
    add_notes(keep, server, "--max-usd", 0.025)
    stopped = keep("repair", "notes", exit=6)
    assert codes(stopped) == ["max_usd"]
    assert stopped["spent"]["tokens"] == server.tokens
    assert 0.009 < stopped["spent"]["usd"] <= 0.025

    keep("store", "set", "notes", "--max-usd", 1)
    assert keep("repair", "notes")["coverage"]["by_model"] == 1


def test_a_reader_is_given_room_to_think_and_its_cost_covers_every_attempt(server):
    providers.reasoning(server, 500, shown="tags", write=lambda material: "Paris")
    budget = Budget(Limits())
    answer = Reader(spec_of(server, usd_per_million_input=2, usd_per_million_output=10), budget).ask("Where?", [])
    assert answer.text == "Paris"
    assert answer.usd == pytest.approx(budget.spent().usd)


@pytest.mark.parametrize("shown", ["total", "details"])
def test_reasoning_that_no_limit_covers_stops_the_run_at_its_first_reply(keep, server, shown):
    providers.reasoning(server, 2000, shown=shown, capped=False)
    add_notes(keep, server, "--max-usd", 0.05)
    report = keep("repair", "notes", exit=6)
    [reason] = report["reasons"]
    assert "no limit on spending could be kept" in reason["message"]
    assert "uncapped_reasoning_tokens" in reason["next_step"]
    assert len(server.posts) == 1
    assert report["spent"]["tokens"] == server.tokens
    assert 0.02 < report["spent"]["usd"] <= 0.05


def test_a_model_that_is_known_to_have_no_bound_is_refused_until_one_is_declared(keep, server):
    providers.reasoning(server, 2000, shown="total", capped=False)
    add_notes(keep, server, "--max-usd", 0.06)
    keep.edit_settings('"scripted"', '"x-ai/grok-4"')
    assert "does not cover reasoning" in keep("repair", "notes", exit=6)["reasons"][0]["message"]
    assert server.posts == []

    keep.edit_settings(PRICES, f"{PRICES}\nuncapped_reasoning_tokens = 2000")
    report = keep("repair", "notes", exit=6)
    assert codes(report) == ["max_usd"]
    assert report["spent"]["tokens"] == server.tokens
    assert 0.04 < report["spent"]["usd"] <= 0.06
    assert not spec_of(server, model="grok-4-fast-non-reasoning").unbounded


def test_a_prompt_that_the_provider_adds_to_is_reserved_from_then_on(server):
    usage = {"prompt_tokens": 700, "completion_tokens": 6}
    providers.changing_replies(server, lambda reply: (200, {**reply, "usage": usage}))
    budget = Budget(Limits(max_tokens=1200))
    ask(server, budget)
    with pytest.raises(Stopped, match="token limit"):
        ask(server, budget)
    assert len(server.posts) == 1


# Settings and parameters


def test_the_settings_add_to_each_request_and_to_the_recipe_only_when_they_are_set(server):
    settings = {"reasoning_effort": "low", "extra_body": {"temperature": 1, "thinking": {"type": "disabled"}}}
    ask(server, **settings)
    assert server.bodies("chat/completions")[0].items() >= {"reasoning_effort": "low", **settings["extra_body"]}.items()

    plain = BUILT_IN["extractive"].identity()
    assert not {name for name in plain if "reasoning" in name or name in ("extra_body", "api_key_header")}
    assert spec_of(server, **settings).identity().keys() - plain.keys() == settings.keys()
    assert spec_of(server).serving() == [f"{server.url}/v1", 8] != spec_of(server, max_reasoning_tokens=0).serving()


@pytest.mark.parametrize(
    "field", ["n", "max_tokens", "max_completion_tokens", "stream", "model", "n_predict", "plugins"]
)
def test_no_extra_field_may_undo_the_bound(field):
    with pytest.raises(ValidationError, match=f"cannot set {field},"):
        ModelSpec(name="m", backend="openai", model="m", url="http://127.0.0.1/v1", extra_body={field: 2})


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0 with this model."),
        ("temperature", "`temperature` is deprecated for this model."),
        ("max_tokens", "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        ("response_format", "This response_format type is unavailable now"),
    ],
)
def test_a_refused_parameter_is_left_out_from_then_on_and_costs_nothing(server, field, message):
    providers.refusing(server, {field: (400, error(message))})
    writer = ServerWriter(spec_of(server))
    budget = Budget(Limits())
    for _ in range(2):
        assert calls.complete(writer, Request(QUESTION.messages, 50, {"type": "object"}), budget).text == ANSWER
    assert [field in body for body in server.bodies("chat/completions")] == [True, False, False]
    assert budget.spent().tokens == server.tokens


@pytest.mark.parametrize("settings", [{"reasoning_effort": "low"}, {"extra_body": {"temperature": 0.5}}])
def test_a_refused_setting_of_the_users_own_is_named_and_not_dropped(server, settings):
    [field] = settings.get("extra_body", settings)
    providers.refusing(server, {field: (400, error(f"Unsupported parameter: '{field}', for the secret QX-7F3K."))})
    assert failure_of(server, **settings) == f"The model 'm' failed: the server answered 400: it refused {field}."


def test_azure_gets_its_api_version_and_its_own_key_header(server, monkeypatch):
    monkeypatch.setenv("MODEL_KEY", "sesame\n")
    azure = {"url": f"{server.url}/openai/deployments/mine/?api-version=2024-10-21", "api_key_env": "MODEL_KEY"}
    ask(server, **azure)
    calls.embed(ServerEmbedder(spec_of(server, **azure, api_key_header="Authorization")), ["a"], Budget(Limits()))
    (chat_path, chat_headers, _), (embedding_path, embedding_headers, _) = server.posts
    assert chat_path == "/openai/deployments/mine/chat/completions?api-version=2024-10-21"
    assert embedding_path == "/openai/deployments/mine/embeddings?api-version=2024-10-21"
    assert (chat_headers["api-key"], chat_headers.get("Authorization")) == ("sesame", None)
    assert embedding_headers["Authorization"] == "Bearer sesame"


# Content filters


def filter_out(server, word):
    server.write = lambda material: (400, CONTENT_FILTER) if word in material else echo(material)


@pytest.mark.parametrize(
    "response",
    [
        (400, CONTENT_FILTER),
        (200, CONTENT_FILTER),
        (403, error("It requires moderation.", code=403, metadata={"flagged_input": "said"})),
        (200, {"choices": [{"message": {"content": "Par"}, "finish_reason": "content_filter"}]}),
        (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
        (200, {"choices": [{"message": {"refusal": "I cannot."}, "finish_reason": "stop"}]}),
    ],
)
def test_a_filtered_reply_is_known_in_each_of_its_forms(server, response):
    server.write = lambda material: response
    budget = Budget(Limits())
    reply = ask(server, budget)
    assert (reply.filtered, reply.finished, len(server.posts)) == (True, False, 1)
    assert response[0] == 403 or budget.spent().tokens >= server.tokens  # Azure bills it.


def test_a_filtered_chunk_is_quoted_and_counted(keep, server):
    filter_out(server, "brawl")
    add_notes(keep, server, events=[*PEOPLE, event("carol", "h", "1", "I was hurt in a brawl. My claim is CL-5521.")])
    status, text, _ = keep.run("repair", "notes")
    assert status == 0
    assert "content filter refused 1 chunk" in text
    assert sum("brawl" in material for material in server.seen) == 1
    items = keep("store", "items", "notes", "--subject", "carol")["items"]
    assert {(item["text"], item["origin"]) for item in items} == {
        ("I was hurt in a brawl.", "quoted"),
        ("My claim is CL-5521.", "quoted"),
    }
    assert keep("repair", "notes")["filtered"] == keep("drill", "notes")["report"]["filtered"] == 1

    filter_out(server, "")
    assert codes(keep("drill", "notes", exit=6)) == ["gate_filtered"]


def test_a_pipeline_gets_room_to_think_and_may_go_on_without_a_filtered_request(keep, server):
    providers.reasoning(server, 1500, shown="total")
    thinking = server.chat
    server.chat = lambda body: (400, CONTENT_FILTER) if "QX-7F3K" in str(body) else thinking(body)
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    pipelines.add_store(keep, pipelines.ASKING, 'models = ["remote"]')
    report = keep("repair", "notes")
    assert (report["items"], report["filtered"]) == (4, 1)
    assert report["spent"]["tokens"] >= server.tokens

    pipelines.write(keep, pipelines.ASKING.replace('ask(event["text"])', 'ask(event["text"]).strip()'))
    assert "content filter" in keep("repair", "notes", exit=6)["reasons"][0]["message"]


# Rate limits


@pytest.mark.parametrize(
    "headers",
    [dict, lambda: {"retry-after": "soon"}, lambda: {"retry-after": "nan"}, lambda: {"retry-after": "0"}],
)
def test_a_window_of_a_minute_is_waited_out_for_nothing(server, clock, headers):
    opens = time.monotonic() + 60
    server.write = lambda material: (429, RATE_LIMIT, headers()) if time.monotonic() < opens else echo(material)
    budget = Budget(Limits(max_tokens=300))
    assert ask(server, budget).text == ANSWER
    assert budget.spent().tokens == server.tokens
    assert len(server.posts) < 20


@pytest.mark.parametrize(
    "headers",
    [
        lambda: {"retry-after": "200"},
        lambda: {"retry-after-ms": "200000", "retry-after": "1"},
        lambda: {"retry-after": formatdate(time.time() + 200, usegmt=True)},
    ],
)
def test_the_wait_that_a_server_asks_for_is_kept_unless_it_passes_the_time_limit(server, clock, headers):
    turn = count()
    server.write = lambda material: echo(material) if next(turn) == 1 else (429, RATE_LIMIT, headers())
    assert ask(server).text == ANSWER
    assert "asks for a wait of" in failure_of(server, Budget(Limits(max_seconds=100)))
    assert clock == [pytest.approx(200, abs=30)]


def test_fewer_calls_go_at_once_after_a_rate_limit(server):
    refusals = providers.limiting_calls_at_once(server, 2)
    writer = ServerWriter(spec_of(server, concurrency=16))
    budget = Budget(Limits())
    finished = workers.run_all(lambda _: calls.complete(writer, QUESTION, budget), range(40), 16, budget)
    assert [reply.text for ready in finished for _, reply in ready] == [ANSWER] * 40
    assert len(refusals) < 40
    assert budget.spent().tokens == server.tokens


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ((429, error("You exceeded your current quota.", code="insufficient_quota")), "no quota or credit"),
        ((402, error("Insufficient Balance")), "no quota or credit"),
        ((400, error("Your credit balance is too low to access the API.")), "no quota or credit"),
        ((200, error("Insufficient credits", code=402)), "no quota or credit"),
        ((429, error("Request too large for gpt-4o on tokens per min (TPM).")), "does not fit"),
        ((401, {}), "API key was refused"),
    ],
)
def test_a_refusal_that_never_clears_is_neither_retried_nor_charged(server, response, cause):
    server.chat = lambda body: response
    budget = Budget(Limits())
    assert cause in failure_of(server, budget)
    assert (len(server.posts), budget.spent().tokens) == (1, 0)


def test_text_that_is_erased_during_a_wait_is_not_sent_again(server):
    server.write = lambda material: (429, [error("You exceeded your current quota.", code=429)])
    with pytest.raises(calls.Withdrawn), calls.unless(lambda: bool(server.posts)):
        ask(server)
    assert len(server.posts) == 1


def test_a_search_does_not_wait_out_a_rate_limit(keep, server, clock):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    keep.build("notes", None, "--embedder", "remote")
    server.embeddings = lambda body: (429, RATE_LIMIT, {})
    assert "rate limit" in keep("search", "notes", "order")["warning"]
    assert sum(clock) <= 10


# Replies


@pytest.mark.parametrize(
    ("respond", "limits", "cause"),
    [
        (
            lambda: (429, RATE_LIMIT, {}),
            Limits(max_seconds=600),
            "rate limit was reached. Such failures used up the time",
        ),
        (lambda: (200, iter([b"<html>"]), {}), Limits(max_seconds=5), "not JSON"),
        (lambda: (200, {"ok": True}), Limits(max_tokens=500), "not a chat completion. Such failures used up the token"),
        (lambda: (200, error("Provider is down", code=502)), Limits(), "put an error in its reply"),
        (lambda: (200, {"choices": [{"finish_reason": "error"}]}), Limits(), "broke off its reply"),
    ],
)
def test_a_failing_server_is_named_and_not_the_limit_that_it_used_up(server, clock, respond, limits, cause):
    server.chat = lambda body: respond()
    assert cause in failure_of(server, Budget(limits))


def test_one_early_failure_is_not_blamed_for_a_time_limit(server, clock):
    server.write = lambda material: echo(material) if len(server.posts) > 1 else (500, {}, {})
    budget = Budget(Limits(max_seconds=600))
    ask(server, budget)
    with pytest.raises(Stopped, match="reached its time limit"):
        budget.sleep(600)


def test_a_repair_names_the_rate_limit_that_took_its_time(keep, server):
    server.write = lambda material: (429, RATE_LIMIT, {"retry-after": "7200"})
    add_notes(keep, server, settings="concurrency = 1")
    report = keep("repair", "notes", exit=6)
    [reason] = report["reasons"]
    assert "rate limit" in reason["message"]
    assert "max-seconds" not in reason["next_step"]
    assert report["spent"]["tokens"] == server.tokens == 0


@pytest.mark.parametrize("status", [200, 500])
@pytest.mark.parametrize("headers", [{}, {"content-encoding": "gzip"}])
def test_an_endless_body_is_cut_short_even_if_it_is_compressed(server, status, headers):
    megabyte = gzip.compress(b" " * 2**20) if headers else b" " * 2**20
    server.chat = lambda body: (status, repeat(megabyte, 200), headers)
    assert "larger than 16 MiB" in failure_of(server)
    assert len(server.posts) == 1


def test_a_compressed_reply_is_read(server):
    headers = {"content-encoding": "gzip"}
    providers.changing_replies(server, lambda reply: (200, iter([gzip.compress(json.dumps(reply).encode())]), headers))
    assert ask(server).text == ANSWER


def test_a_slow_drip_ends_at_the_timeout(server):
    def drip():
        for _ in range(3000):
            time.sleep(0.01)
            yield b"\n"

    server.chat = lambda body: (200, drip())
    with pytest.raises(ModelFailure, match="timeout_seconds"):
        ServerWriter(spec_of(server, timeout_seconds=0.1)).complete(QUESTION, lambda: 60)


@pytest.mark.parametrize(
    ("field", "number"),
    [("prompt_tokens", 2**63), *(("completion_tokens", number) for number in (2**63, -5, "7", None, True))],
)
def test_a_usage_that_cannot_be_believed_is_charged_its_reservation(server, field, number):
    providers.changing_replies(server, lambda reply: (200, {**reply, "usage": {**reply["usage"], field: number}}))
    budget = Budget(Limits())
    assert ask(server, budget).text == ANSWER
    assert budget.spent().output_tokens == QUESTION.max_tokens
    assert server.tokens < budget.spent().tokens < 200


def test_start_up_counts_against_the_time_limit(keep, server, monkeypatch):
    add_notes(keep, server, "--max-seconds", 600)
    monkeypatch.setattr(Invocation, "program_started", time.monotonic() - 601)
    for command in ("repair", "drill"):
        report = keep(command, "notes", exit=6)
        assert codes(report) == ["max_seconds"]
        assert report["spent"]["seconds"] > 600
    assert server.posts == []


# Embedders


@pytest.mark.parametrize(
    "refusal",
    [
        (413, {"message": "Input validation error: `inputs` must have less than 512 tokens. Given: 900"}),
        (422, {"message": "Input validation error: `inputs` must have less than 512 tokens. Given: 900"}),
        (400, error("the input length exceeds the context length")),
        (500, error("input is too large to process. increase the physical batch size")),
    ],
)
def test_a_text_that_is_dense_in_tokens_is_embedded_in_halves(server, refusal):
    providers.limiting_embedded_tokens(server, 100, refusal)
    dense = "1234 " * 90
    embedder = ServerEmbedder(spec_of(server, passage_prefix="passage: "))
    vectors = calls.embed(embedder, ["passage: plain", f"passage: {dense}"], Budget(Limits()))
    assert (vectors**2).sum(axis=1) == pytest.approx([1, 1])
    assert "".join(text.removeprefix("passage: ") for text in server.seen) == f"plain{dense}"
    assert all(text.startswith("passage: ") for text in server.seen)


def test_an_index_with_a_dense_piece_is_built_and_searched(keep, server):
    providers.limiting_embedded_tokens(server, 512, (413, {}))
    keep.configure(server.settings())
    keep.ingest([*PEOPLE, event("carol", "h", "1", "Serial numbers " + "90210 " * 150)])
    assert keep.build("index", "embeddings", "--embedder", "remote")["items"] == 6
    assert "Serial" in keep("search", "index", "90210", "--mode", "dense")["hits"][0]["text"]
