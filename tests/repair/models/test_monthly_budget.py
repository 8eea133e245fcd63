"""The month's budget is hard, is never handed back, and says nothing against a store."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime

import pytest

from sourcekeep.api.health import conditions, webhooks
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting, Stopped
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.models.protocols import Usage
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.stores import stores
from sourcekeep.results import Limits
from support.keep import PEOPLE, codes, event

PRICES = "usd_per_million_input = 1000\nusd_per_million_output = 1000"
MODEL = ModelSpec(
    name="m",
    backend="openai",
    model="m",
    url="http://127.0.0.1:9/v1",  # It is never called.
    usd_per_million_input=1000,
    usd_per_million_output=1000,
)
WORST = Usage(60, 40)
NEXT_MONTH = datetime(2027, 2, 1, tzinfo=UTC).timestamp()


def new_run(service):
    """Return the budget of a run on the store `notes`."""
    with service.ledger.read() as tx:
        store = stores.find(service.runtime, tx, "default", "notes")
    return Watch().budget(store, Limits())


def call(budget, used=WORST, model=MODEL):
    with budget.reserve(model, WORST) as reservation:
        reservation.used = used


def with_budget(keep, setting):
    keep.configure(f"[budget]\n{setting}")
    return closing(Service(keep.place))


def with_remote_store(keep, server, *options):
    keep.configure(server.settings(more=PRICES))
    return keep.build("remote", "notes", "--writer", "remote", *options)["spent"]["tokens"]


def version(service):
    with service.ledger.read() as tx:
        return tx.version


def alerts(keep):
    with closing(Service(keep.place)) as service:
        raised = webhooks.current_alerts(conditions.observe(call_as_owner(service)))
    return {alert.type for alert in raised if alert.state} - {"verdict.changed", "backup.overdue"}


@pytest.mark.both_backends(vault=False)
def test_workers_and_their_threads_stop_at_the_cap_together(built):
    built.configure("[budget]\ntokens_per_month = 5000")
    made = []

    def spend(budget):
        with suppress(Stopped):
            for _ in range(200):
                call(budget, used=Usage(60, 10))
                made.append(70)

    def work(_):
        service = Service(built.place)
        with closing(service), closing(new_run(service)) as budget, ThreadPoolExecutor(3) as threads:
            list(threads.map(spend, [budget] * 3))

    with ThreadPoolExecutor(3) as workers:
        list(workers.map(work, range(3)))
    assert 4500 < sum(made) <= 5000 and built("spending")["tokens"] == sum(made)


def test_most_calls_need_no_write_and_a_bill_above_the_reservation_is_charged_at_once(built):
    with with_budget(built, "tokens_per_month = 10_000_000") as service, closing(new_run(service)) as budget:
        before = version(service)
        for _ in range(200):
            call(budget)
        assert version(service) - before <= 7
        call(budget, used=Usage(50_000, 0))
        assert built("spending")["tokens"] == 70_000


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_what_a_killed_run_had_claimed_stays_charged(built):
    built.configure("[budget]\nusd_per_month = 10")
    if (child := os.fork()) == 0:
        try:
            budget = new_run(Service(built.place))
            for _ in range(5):
                call(budget)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    charged = built("spending")["usd"]
    assert 0.5 <= charged <= 1.5

    with closing(Service(built.place)) as service, closing(new_run(service)) as budget:
        call(budget)
    assert built("spending")["usd"] == pytest.approx(charged + 0.1)


def test_a_call_counts_in_the_month_in_which_it_began(built):
    built.advance(NEXT_MONTH - built.clock.now() - 1)
    with with_budget(built, "tokens_per_month = 5000") as service, closing(new_run(service)) as budget:
        with budget.reserve(MODEL, WORST) as from_last_month:
            built.advance(2)
            call(budget)  # The claim has room for it, but is last month's.
            from_last_month.used = Usage(7, 0)
        with pytest.raises(Stopped, match="budget of 5,000 tokens"):
            for _ in range(60):
                call(budget)
    assert built("spending")["tokens"] == built("spending")["budget"]["tokens_spent"] == 5000
    assert built("spending", "--since", "1d")["tokens"] == 5007
    assert built("spending", "--since", built.time(1))["stores"] == []


def test_a_clock_that_jumps_opens_no_new_month(built):
    with with_budget(built, "tokens_per_month = 150") as service, closing(new_run(service)) as budget:
        call(budget)
        built.clock.error = 400 * 86400
        with pytest.raises(Stopped, match="budget"):
            call(budget)


def test_a_cap_on_cost_needs_prices_and_stops_nothing_that_is_free(built, server):
    built.configure(server.settings())
    built.build("remote", "notes", "--writer", "remote")
    assert built("spending")["usd"] is None and "unknown" in built.run("spending")[1]

    seen = server.tokens
    with with_budget(built, "usd_per_month = 0") as service, closing(new_run(service)) as budget:
        call(budget, model=MODEL.model_copy(update={"usd_per_million_input": 0, "usd_per_million_output": 0}))
        with pytest.raises(BadSetting, match="no declared price"):
            call(budget, model=MODEL.model_copy(update={"usd_per_million_output": None}))
    for command in (["repair", "remote"], ["drill", "remote"]):
        status, _, message = built.run(*command)
        assert status and "'remote' has no declared price" in message
    assert server.tokens == seen and not built("spending")["budget"]["exhausted"]


def test_a_run_that_it_stops_is_no_failure_and_goes_on_next_month(built, server):
    built.ingest([event(f"s{n}", "h", "1", f"My parcel has the code PC-{n}77 on it.") for n in range(12)])
    spent = with_remote_store(built, server)
    cap = spent * 3 // 2
    built.configure(f"[budget]\ntokens_per_month = {cap}")
    assert not alerts(built)

    assert codes(built("repair", "remote", "--full", exit=6)) == ["over_budget"]
    status, text, _ = built.run("drill", "remote")
    assert status == 6 and "was stopped by the budget" in text
    assert spent < server.tokens == built("spending")["tokens"] <= cap
    assert built.verdict("remote") == ("recoverable",) and built("drill", "notes")["passed"]
    assert alerts(built) == {"budget.exhausted"}
    assert [check["status"] for check in built("doctor")["checks"] if check["name"] == "budget"] == ["warning"]

    built.edit_settings(f"= {cap}", f"= {cap * 10}")
    assert not alerts(built)
    built.edit_settings(f"= {cap * 10}", f"= {cap}")
    built.advance(NEXT_MONTH - built.clock.now())
    assert not alerts(built) and built("repair", "remote", "--full")["activated"]


def test_no_restore_removal_or_edit_hands_money_back(built, server):
    built("backup", built.folder / "before.backup")
    spent = with_remote_store(built, server)
    built.configure(f"[budget]\ntokens_per_month = {spent + 1}")
    built("store", "remove", "remote")
    built("restore", built.folder / "before.backup", "--yes")
    [line] = built("spending")["stores"]
    assert (line["store"], line["tokens"], line["removed"]) == ("remote", spent, True)

    built("store", "add", "remote", "--kind", "notes", "--writer", "remote")
    assert codes(built("repair", "remote", exit=6)) == ["over_budget"]
    built.sql("DELETE FROM month_spending")
    status, _, message = built.run("repair", "remote")
    assert status and "month_spending" in message and server.tokens == spent


@pytest.mark.usefixtures("quick_passphrases")
def test_the_real_ledger_pays_for_a_rehearsal(built, server):
    spent = with_remote_store(built, server)
    built("backup", built.folder / "data.backup")
    built("keys", "backup", built.folder / "keys.backup")
    built("rehearse")
    assert built("spending")["tokens"] == server.tokens > spent

    built.configure(f"[budget]\ntokens_per_month = {server.tokens}")
    report = built("rehearse")
    assert report["ok"] and {drill["store"]: codes(drill) for drill in report["drills"]}["remote"] == ["over_budget"]


def test_only_a_token_of_all_tenants_learns_of_the_others(built, server, client):
    built.ingest(PEOPLE, "--tenant", "acme")
    built.configure(server.settings(more=PRICES) + "[budget]\nusd_per_month = 40")
    built("store", "add", "paid", "--kind", "notes", "--writer", "remote", "--tenant", "acme")
    built("drill", "paid", "--tenant", "acme")
    own, everywhere = client("auditor"), client("auditor", options=["--all-tenants"])

    def tenants(http, **params):
        return set(re.findall(r'tenant="(\w+)"', http.get("/metrics", params=params).text))

    assert (tenants(own), tenants(everywhere)) == ({"default"}, {"default", "acme"})
    assert tenants(everywhere, tenant="acme") == {"acme"} and "budget_spent" not in own.get("/metrics").text
    assert everywhere.get("/v1/audit", params={"tenant": "acme"}).status_code == 403

    hidden, shown = (http.get("/v1/spending", params={"all_tenants": True}).json() for http in (own, everywhere))
    assert (hidden["tokens"], hidden["stores"], hidden["budget"]["usd_spent"]) == (0, [], None)
    assert shown == built("spending", "--all-tenants") and shown["tokens"] == server.tokens > 0
    assert client("agent").get("/v1/spending").status_code == 403
