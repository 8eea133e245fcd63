"""Single sign-on against a scripted provider. tests/system/test_proxy.py has a real one, and a browser."""

import asyncio
import logging
import re
import sys
from base64 import urlsafe_b64encode
from contextlib import closing
from urllib.parse import parse_qsl, urlsplit

import httpx2 as httpx
import pytest
from fastapi.testclient import TestClient
from joserfc.jwk import OctKey

from sourcekeep.api.jobs.job_orders import Order
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.oidc import published
from sourcekeep.api.server.server import create_app
from sourcekeep.api.settings import settings
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting, Unauthenticated
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.policy.decisions import Principal
from support.console import Console
from support.identity import SETTINGS, ScriptedProvider, new_key
from support.outside import ROOT


@pytest.fixture
def provider(keep):
    scripted = ScriptedProvider(keep.clock)
    keep.configure(SETTINGS.format(url=scripted.url))
    yield scripted
    scripted.stop()


@pytest.fixture
def ask(provider, client):
    with TestClient(client.app) as http:
        yield lambda token, path="/v1/stores": http.get(path, headers={"Authorization": f"Bearer {token}"})


def sign_on(app, provider, *, state=None, fields=None, **claims):
    """Go to the provider and come back, as a browser does."""
    browser = Console(app, "none").open("/sign-in").press("Use single sign-on", **fields or {})
    asked = dict(parse_qsl(urlsplit(browser.link("Continue")).query))
    id_token = provider.token(**{"aud": "keep-console", "nonce": asked["nonce"], **claims})
    provider.granted = {"access_token": "opaque", "token_type": "Bearer", "id_token": id_token}
    browser.open(f"{asked['redirect_uri']}?code=c&state={state or asked['state']}")
    return browser.follow("Continue") if browser.reply.is_success else browser


def is_signed_in(browser):
    return browser.http.get("/subjects").url.path == "/subjects"


def test_a_token_counts_only_if_all_of_it_is_right(keep, provider, ask):
    now, good = int(keep.clock.now()), provider.token()
    unsigned = urlsafe_b64encode(b'{"alg":"none"}').decode().rstrip("=") + f".{good.split('.')[1]}."
    shared_secret = OctKey.generate_key(256, {"kid": provider.keys[0].kid})
    for token, cause in [
        (provider.token(iss="https://other.example"), "'iss'"),
        (provider.token(aud="keep-console"), "'aud'"),
        (provider.token(exp=now), "expired"),
        (provider.token(nbf=now + 61), "'nbf'"),
        (provider.token(iat=now + 61), "'iat'"),
        *[(provider.token(**{claim: None}), f"lacks the claim '{claim}'") for claim in ("aud", "exp", "iat", "sub")],
        (provider.token(new_key()), "none of the provider's keys"),
        (good.rpartition(".")[0] + "." + provider.token(sub="x").rpartition(".")[2], "none of the provider's keys"),
        (provider.token(shared_secret, "HS256"), "algorithm"),
        (unsigned, "algorithm"),
        *[(junk, "not a signed") for junk in ("a.b.c", "..", "W10.e30.", "MQ.MQ.MQ")],
    ]:
        reply = ask(token)
        assert (reply.status_code, cause in reply.json()["detail"]) == (401, True), reply.text
    assert keep("token", "list")["tokens"] == []
    assert ask(good).status_code == ask(provider.token(iat=now + 60, aud=["keep-api", "x"])).status_code == 200


def test_policy_gives_the_tenant_and_the_roles(keep, provider, ask):
    assert [ask(provider.token(), path).status_code for path in ("/v1/audit", "/v1/stores?tenant=acme")] == [403, 403]
    assert "gives you no role" in ask(provider.token(groups=["staff"])).json()["detail"]
    both = provider.token(groups=["keepers", "acme-audit"])
    assert "several tenants: acme, default" in ask(both).json()["detail"]
    assert [ask(both, f"/v1/audit?tenant={name}").status_code for name in ("acme", "default")] == [200, 403]

    [rules] = re.findall(r"(?s)```rego\npackage sourcekeep\n(.*?)```", (ROOT / "docs/sign-in.md").read_text())
    keep.apply_rego(rules + 'oidc_grants contains {"tenant": "default", "role": "owner"} if input.claims.sub == "root"')
    assert ask(provider.token(groups=["audit:globex"]), "/v1/audit?tenant=globex").status_code == 200
    assert "gives you no role" in ask(provider.token(groups=None, sub="root")).json()["detail"]


def test_it_is_off_by_default_and_lets_nobody_in_without_a_mapping(keep, provider, ask, client):
    keep.edit_settings(SETTINGS[SETTINGS.index("[[oidc.roles]]") :], "")
    assert ask(provider.token()).status_code == 403
    keep.edit_settings(f'[oidc]\nissuer = "{provider.url}"\naudience = "keep-api"\nclient_id = "keep-console"', "")
    assert ask(provider.token()).status_code == 401
    assert Console(client.app, "none").form("Use single sign-on") is None


def test_keys_are_cached_and_follow_a_rotation(keep, provider, ask):
    old = provider.token()
    for token in (old, old, provider.token(new_key()), provider.token(new_key())):
        ask(token)
    assert provider.asked["/keys"] == 1
    keep.advance(5)
    provider.keys.append(new_key())
    assert ask(provider.token()).status_code == 200
    del provider.keys[0]
    keep.advance(599)
    assert ask(old).status_code == 200 and provider.asked["/keys"] == 2
    keep.advance(1)
    assert ask(old).status_code == 401


def test_a_failing_provider_denies_with_the_cause_once_the_keys_are_old(keep, provider, ask):
    assert ask(provider.token()).status_code == 200
    provider.status = 500
    keep.advance(5)
    assert [ask(provider.token(key)).status_code for key in (new_key(), None)] == [503, 200]
    keep.advance(600)
    assert "status 500" in ask(provider.token()).json()["detail"]
    provider.status, healthy = 200, provider.metadata
    for metadata, cause in [
        (healthy | {"issuer": "https://other.example"}, "gives its issuer as https://other.example"),
        (healthy | {"jwks_uri": "ftp://127.0.0.1/keys"}, "not OpenID Connect"),
        (healthy | {"jwks_uri": f"{provider.url}/other"}, "not OpenID Connect"),
        ("<html>", "not OpenID Connect"),
    ]:
        provider.metadata = metadata
        keep.advance(5)
        problem = ask(provider.token()).json()
        assert (problem["status"], problem["code"], cause in problem["detail"]) == (503, "provider_unavailable", True)
    provider.metadata = healthy
    keep.advance(5)
    assert ask(provider.token()).status_code == 200


def test_a_provider_that_hangs_holds_up_none_of_our_tokens(keep, provider, client, monkeypatch):
    ours = client("agent").headers
    provider.may_answer.clear()

    async def story():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(client.app), base_url="http://127.0.0.1") as http:
            theirs = {"Authorization": f"Bearer {provider.token()}"}
            waiting = [asyncio.create_task(http.get("/v1/stores", headers=theirs)) for _ in range(50)]  # > the threads
            appended = await http.post("/v1/events", headers=ours, json={"events": [{"subject": "s", "text": "t"}]})
            assert appended.is_success and not any(task.done() for task in waiting)
            provider.status = 502
            provider.may_answer.set()
            assert {reply.status_code for reply in await asyncio.gather(*waiting)} == {503}
            assert provider.asked.total() == 1

            keep.advance(5)
            provider.may_answer.clear()
            monkeypatch.setattr(published, "TIMEOUT_SECONDS", 0.05)
            assert "did not answer within" in (await http.get("/v1/stores", headers=theirs)).text

    monkeypatch.setattr(published, "TIMEOUT_SECONDS", 60)
    asyncio.run(story())


@pytest.mark.both_backends(vault=False)
def test_the_trail_names_people_and_tokens_and_nothing_else_can_read_the_names(keep, provider, ask, client, caplog):
    caplog.set_level(logging.DEBUG, "sourcekeep")
    ask(provider.token(), "/v1/events")
    keep.advance(1)
    ask(provider.token(email=None), "/v1/audit")
    made = client("admin").post("/v1/tokens", json={"roles": ["privacy"], "label": "Grace Walrus's laptop"}).json()
    ask(made["token"], "/v1/events")

    [person] = [each for each in keep("token", "list")["tokens"] if each["person"]]
    assert (person["label"], person["roles"]) == ("ada.marmot@example.org", ["operator", "privacy"])
    entries = keep("audit", "--principal", "ada.marmot@example.org")["entries"]
    assert [each["action"] for each in entries] == ["person.admit", "events.read", "denied"]
    assert {each["principal"] for each in entries} == {person["id"]}
    assert f"{made['id']} (Grace Walrus's laptop)" in keep.run("audit")[1]
    assert person["id"] in [getattr(record, "fields", {}).get("principal") for record in caplog.records]
    logged = repr([vars(record) for record in caplog.records]).encode()
    assert not re.search(b"marmot|Walrus|u-7731", keep.bytes_at_rest() + logged)
    keep("verify")


def test_a_label_is_one_line_and_a_name_is_made_one(keep, provider, ask):
    for label in ("", "two\nlines", "x" * 201):
        assert "one line" in keep("token", "create", "--role=agent", "--label", label, exit=2)["error"]["message"]
    ask(provider.token(email_verified=False, name="Eve\x1b[2J"))
    assert "Eve?[2J" in keep.run("token", "list")[1]


def test_revoking_a_person_ends_their_tokens_sessions_and_jobs(keep, provider, ask, client, service):
    token, browser = provider.token(exp=keep.clock.now() + 9999), sign_on(client.app, provider)
    [person] = keep("token", "list")["tokens"]
    order = Order(Caller(Principal(person["id"], "default", ("operator",)), "default"), "drill", "notes")
    with service.ledger.read() as tx:
        job = order.to_job(tx, "jb_1", store_id="st_1", schedule="", request_id=None)

    def may_run():
        with service.ledger.read() as tx:
            return Order.from_job(tx, job) == order

    keep.advance(1)
    assert may_run() and is_signed_in(browser) and ask(token).status_code == 200
    assert keep("token", "revoke", person["id"])["revoked"]
    keep.advance(61)
    for signed_in_afresh in (False, True):
        assert ask(token).status_code == 401 and not is_signed_in(browser)
        assert (keep("token", "list")["tokens"][0]["revoked"] is None) == signed_in_afresh
        with pytest.raises(Unauthenticated):
            may_run()
        assert ask(provider.token()).status_code == 200


def test_a_person_has_one_rate_however_many_tokens(keep, provider, ask):
    keep.configure("[limits]\nrequests_per_second = 0.001")
    tokens = provider.token(jti="1"), provider.token(jti="2"), provider.token(sub="other")
    assert [ask(token).status_code for token in tokens] == [200, 429, 200]


def test_the_console_takes_only_the_answer_to_its_own_question(keep, provider, client):
    for wrong, cause in [
        ({"state": "other"}, "not begun in this browser"),
        ({"nonce": "other"}, "'nonce'"),
        ({"nonce": None}, "'nonce'"),
        ({"aud": "keep-api"}, "'aud'"),
        ({"azp": "other"}, "'azp'"),
        ({"sub": "other"}, "someone other"),
        ({"groups": []}, "gives you no role"),
        ({"fields": {"tenant": "acme"}}, "no role in that tenant"),
    ]:
        browser = sign_on(client.app, provider, **wrong)
        assert cause in browser.text and not is_signed_in(browser), wrong

    browser.press("Use single sign-on")
    back = "/sign-in/callback?state=" + dict(parse_qsl(urlsplit(browser.link("Continue")).query))["state"]
    assert "(access_denied)" in browser.open(f"{back}&error=access_denied").text
    assert "555" not in browser.open(f"{back}&error=Call+555").text
    provider.granted = {"error": "invalid_client"}
    assert "(invalid_client)" in browser.open(f"{back}&code=c").text
    assert "not begun in this browser" in Console(client.app, "none").open(f"{back}&code=c").text
    keep.advance(600)
    assert "took too long" in browser.open(f"{back}&code=c").text
    assert keep("token", "list")["tokens"] == []


def test_a_persons_session_ends_with_what_it_rests_on(keep, provider, client):
    for end in (
        lambda: keep.advance(3600),
        lambda: keep.edit_settings('"acme-audit"', '"other"'),
        lambda: keep.force_rego({"mine.rego": "package sourcekeep\n"}),
        lambda: keep("keys", "rotate"),
    ):
        browsers = sign_on(client.app, provider), Console(client.app, provider.token())
        assert all(map(is_signed_in, browsers)) and "ada.marmot" in browsers[0].reply.text
        end()
        assert not any(map(is_signed_in, browsers))


def test_signing_out_on_one_replica_ends_the_session_on_another(keep, provider, client, console):
    with closing(Service(keep.place)) as second:
        replica = create_app(second, Jobs(second))
        for browser in (sign_on(client.app, provider), console("privacy")):
            copy = Console(replica, "none")
            copy.http.cookies.update(browser.http.cookies)
            assert is_signed_in(copy)
            browser.press("Sign out")
            assert not is_signed_in(copy)


def test_the_doctor_names_an_unknown_role_a_dead_provider_and_a_missing_extra(keep, provider, monkeypatch):
    def findings(exit):
        return [check["message"] for check in keep("doctor", exit=exit)["checks"] if check["name"] == "sign-in"]

    keep.edit_settings('["auditor"]', '["auditer"]')
    assert findings(0) == ["[[oidc.roles]] names 'auditer', which nobody can be given."]
    provider.stop()
    assert "cannot be reached" in findings(1)[0]
    monkeypatch.setitem(sys.modules, "sourcekeep.api.oidc.provider", None)
    assert "'oidc' extra" in findings(1)[0]
    assert keep("serve", "--port", "0", exit=1)["error"]["code"] == "missing_extra"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[oidc]\nissuer = "http://login.example"\naudience = "a"', "https://"),
        ('[oidc]\nissuer = "https://login.example"', "give audience"),
        ('[oidc]\nissuer = "https://login.example"\naudience = "a"\nalgorithms = ["HS256"]', "algorithms"),
        ('[oidc]\nissuer = "https://login.example"\nclient_id = "c"', "needs server.public_url"),
        ('[server]\npublic_url = "https://example.com//keep"', "must look like"),
    ],
)
def test_unsafe_or_incomplete_settings_are_refused(tmp_path, text, cause):
    (tmp_path / settings.FILE_NAME).write_text(text)
    with pytest.raises(BadSetting, match=cause):
        settings.load(tmp_path)
