import json
from itertools import count

import pytest

from sourcekeep.repair.models import calls
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Request, TooLong
from sourcekeep.repair.models.server import ServerWriter
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.results import Limits
from support.keep import PEOPLE, codes, event
from support.models import echo
from support.outside import free_port, shared, wait_for

MANY = [event(f"s{n % 8}", "h", n, f"My parcel {n} has the code PC-{n}77 on it.") for n in range(96)]
PRICES = "usd_per_million_input = 1000\nusd_per_million_output = 1000"
MODEL = {"notes": "--writer", "kg": "--writer", "embeddings": "--embedder"}


def unreliable(server, kind):
    """Make the server refuse every third request, and cut long replies off."""
    turn = count()

    def write(material):
        if next(turn) % 3 == 0:
            return 429, {}
        if kind == "notes":
            return echo(material)
        return '{"facts": []}' + " " * len(material)

    server.write = write
    server.cut_at = 40


@pytest.mark.parametrize("kind", MODEL)
@pytest.mark.parametrize("usage", [True, False])
@pytest.mark.parametrize(("option", "per_token"), [("--max-tokens", 1), ("--max-usd", 0.001)])
def test_the_server_never_sees_more_than_the_limit(keep, server, kind, usage, option, per_token):
    limit = 900 if kind == "embeddings" else 7000
    keep.configure(server.settings(more=PRICES))
    keep.ingest(MANY)
    unreliable(server, kind)
    server.reports_usage = usage
    keep("store", "add", "s", "--kind", kind, MODEL[kind], "remote", option, limit * per_token)
    reply = keep("repair", "s", exit=6)
    assert codes(reply) == [option[2:].replace("-", "_")]
    assert 0 < server.tokens <= reply["spent"]["tokens"] <= limit


@pytest.mark.parametrize("kind", MODEL)
def test_a_hanging_model_is_left_at_the_time_limit(built, server, kind):
    built.configure(server.settings())
    server.write = server.hang
    built("store", "add", "s", "--kind", kind, MODEL[kind], "remote", "--max-seconds", 1)
    assert codes(built("repair", "s", exit=6)) == ["max_seconds"]
    assert not server.released.is_set()


def test_a_cost_limit_needs_a_price(built, server):
    built.configure(server.settings(more=PRICES))
    built("store", "set", "notes", "--writer", "remote", "--max-usd", 1)
    built.edit_settings(PRICES, "")
    assert "no declared price" in built("repair", "notes", exit=1)["error"]["message"]
    assert server.posts == []


def test_a_dead_server_leaves_the_active_generation_alone(built):
    built.configure(f'[models.dead]\nbackend = "openai"\nmodel = "m"\nurl = "http://127.0.0.1:{free_port()}/v1"')
    built("store", "set", "notes", "--writer", "dead")
    reply = built("repair", "notes", exit=6)
    assert codes(reply) == ["model_failed"]
    assert reply["generation"] == 1
    assert reply["spent"]["tokens"] == 0
    assert len(built.items()) == 5


def test_a_stopped_repair_goes_on_without_paying_twice(keep, server):
    keep.configure(server.settings(more="chunk_tokens = 40"))
    keep.ingest(MANY)
    keep("store", "add", "notes", "--kind", "notes", "--writer", "remote", "--max-tokens", 6000)
    assert keep("repair", "notes", "--dry-run")["estimate"]["tokens"] > 6000
    assert server.posts == []
    keep("repair", "notes", exit=6)
    keep("store", "set", "notes", "--unset", "max-tokens")
    assert not keep("repair", "notes")["from_scratch"]
    lines_sent = [line for material in server.seen for line in echo(material).splitlines()]
    assert sorted(lines_sent) == sorted(record["text"] for record in MANY)


def test_a_killed_repair_goes_on_without_paying_twice(real, server):
    real.configure(server.settings(more="concurrency = 1"))
    real.ingest(PEOPLE)
    real("store", "add", "notes", "--kind", "notes", "--writer", "remote")
    server.write = lambda material: server.hang() if "BB-" in material else echo(material)
    process = real.start("repair", "notes")
    wait_for(lambda: real.sql("SELECT count(*) FROM memory") == [(2,)])
    real("repair", "notes", exit=1)  # one at a time
    process.kill()
    process.communicate()
    server.write = echo
    server.seen = []
    real("repair", "notes")
    assert len(server.seen) == 1
    assert len(real.items()) == 5


@pytest.mark.parametrize("kind", ["notes", "embeddings"])
def test_only_touched_segments_go_to_the_model(keep, server, kind):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    keep.build("s", kind, MODEL[kind], "remote")
    keep.ingest([event("c", "h", "1", "My order is CC-1001.")])
    keep("erase", "--history", "ticket-one", "--event", "1", "--yes")
    server.seen = []
    assert keep("repair", "s", "--accept-loss")["segments_built"] == 2
    words = ("CC-1001", "marmot", "QX-7F3K", "ZZ9PLU", "BB-20931")
    words_sent = [word for word in words if word in str(server.seen)]
    assert words_sent == ["CC-1001", "marmot"]


def test_an_oversized_event_is_chunked_within_the_context(keep, server):
    keep.configure(server.settings(more="context_tokens = 700"))
    keep.ingest([event("a", "h", "1", "filler " * 1500 + "the vault code is VV-4242 " + "filler " * 1500)])
    keep.build("notes", None, "--writer", "remote")
    assert "VV-4242" in str(keep.items())
    assert max(len(raw) // 4 + json.loads(raw)["max_tokens"] for _, _, raw in server.posts) < 800


@pytest.mark.parametrize("product", ["vllm", "llamacpp", "transformers-serve"])
def test_real_servers_replies_are_read_rightly(server, product):
    def recorded(name):
        reply = json.loads(shared(f"server-replies/{product}/{name}.json").read_text())
        return reply["status"], reply["body"]

    server.models = recorded("models")
    server.tokenize = lambda body: recorded("tokenize_messages")
    writer = ServerWriter(
        ModelSpec(name="m", backend="vllm", model="HuggingFaceTB/SmolLM2-135M-Instruct", url=f"{server.url}/v1")
    )
    request = Request([{"role": "user", "content": "What is the capital of France?"}], 8)
    counted = writer.prompt_tokens(request, lambda: 30)
    if product == "vllm":
        assert counted == 37
        assert writer.context_tokens == 2048
    else:
        assert counted > 37
    for name, finished in (("chat_stop", True), ("chat_length", False), ("chat_json_schema_length", False)):
        server.write = lambda material, name=name: recorded(name)
        reply = writer.complete(request, lambda: 30)
        assert reply.finished == finished
        assert reply.usage.total == recorded(name)[1]["usage"]["total_tokens"]
    if product != "transformers-serve":
        server.write = lambda material: recorded("error_prompt_too_long")
        with pytest.raises(TooLong):
            writer.complete(request, lambda: 30)


def test_a_server_that_refuses_max_tokens_is_asked_again_in_its_own_words(server):
    def chat(body):
        if "max_tokens" in body or "temperature" in body:
            return 400, {"error": "Use 'max_completion_tokens' instead."}
        return 200, {"choices": [{"message": {"content": "Paris"}, "finish_reason": "stop"}]}

    server.chat = chat
    writer = ServerWriter(ModelSpec(name="m", backend="openai", model="m", url=f"{server.url}/v1"))
    request = Request([{"role": "user", "content": "What is the capital of France?"}], 8)
    budget = Budget(Limits())
    assert calls.complete(writer, request, budget).text == "Paris"
    assert budget.spent().model_calls == 2
    _, _, last_body = server.posts[-1]
    assert json.loads(last_body)["max_completion_tokens"] == 8


def test_a_finished_repair_corrects_the_next_estimate(keep, server):
    keep.configure(server.settings())
    keep.ingest(MANY)
    first = keep.build("notes", None, "--writer", "remote")
    again = keep("repair", "notes", "--full")
    assert first["estimate"]["tokens"] != first["spent"]["tokens"]
    assert again["estimate"]["tokens"] == pytest.approx(again["spent"]["tokens"], rel=0.01)


@pytest.mark.parametrize(
    "options",
    [
        "--kind embeddings --embedder remote",
        "--kind notes --embedder remote",
        "--kind notes --embedder remote --min-retrieval 0.01",
        "--kind notes --reader remote --min-retrieval 0.01",
    ],
)
def test_a_first_estimate_includes_the_checks(built, server, options):
    built.configure(server.settings(more="usd_per_million_input = 1\nusd_per_million_output = 2"))
    built("store", "add", "new", *options.split())
    estimate = built("repair", "new", "--dry-run")["estimate"]
    assert not server.posts
    report = built("repair", "new")
    assert report["estimate"] == estimate
    for measure in ("tokens", "usd"):
        assert report["spent"][measure] <= estimate[measure] < 3 * report["spent"][measure]


@pytest.mark.models
@pytest.mark.parametrize("kind", ["notes", "embeddings"])
def test_a_local_repair_fits_a_limit_that_was_set_from_its_first_estimate(built, kind):
    built("store", "add", "new", "--kind", kind, "--embedder", "minilm")
    built("store", "set", "new", "--max-tokens", built("repair", "new", "--dry-run")["estimate"]["tokens"])
    assert built("repair", "new")["activated"]
