import copy
import shutil
from operator import itemgetter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sourcekeep.policy.bundle import assemble, built_in_files
from sourcekeep.policy.decisions import ACTIONS, FOREVER
from sourcekeep.policy.engines import EmbeddedEngine, ServerEngine
from support.keep import DAY, PEOPLE, TOKEN_ROLES
from support.outside import ROOT

record = st.fixed_dictionaries
name = st.sampled_from(["a", "b", 'a"', "a\0", "é", "\\", "a\n"])
seconds = st.sampled_from([0, 1, 9, 10, 15, 99, DAY, 10 * DAY, 365 * DAY, 1_800_000_000, 999_999_999, FOREVER])
junk = st.sampled_from([None, True, False, -1, 0, "", "1", "hold", [], [None], [[]], {}, {"a": 1}, 2**62, "missing"])
retention = record(
    {
        "source": seconds,
        "memory": seconds,
        "minimum": seconds,
        "clock": st.sampled_from(["event", "recorded"]),
        "models": st.none() | st.lists(name, max_size=2),
        "remote_models": st.booleans(),
    }
)
principal = record(
    {
        "id": name,
        "tenant": name,
        "roles": st.lists(st.sampled_from([*TOKEN_ROLES, "owner", "x"]), max_size=3),
        "subject": st.none() | name,
    }
)
target = record({"holds": st.lists(name, max_size=2), "minimum": seconds, "deadline": seconds})
claim = name | st.lists(name, max_size=3)
mapping = record(
    {
        "claim": st.sampled_from([["groups"], ["email"], ["realm", "roles"], ["groups", "a"]]),
        "value": name,
        "tenant": name,
        "roles": st.lists(st.sampled_from([*TOKEN_ROLES, "owner"]), max_size=2),
    }
)
claims = record({"groups": claim, "email": name, "email_verified": st.booleans(), "realm": record({"roles": claim})})
INPUTS = {
    "oidc_roles": record(
        {
            "claims": claims,
            "mappings": st.lists(mapping, min_size=1, max_size=3),
            "token_roles": st.builds(list, st.just(TOKEN_ROLES)),
        }
    ),
    "access": record(
        {
            "principal": principal,
            "tenant": name,
            "action": st.sampled_from(ACTIONS),
            "purpose": st.sampled_from(["operations", "legal", "x"]),
            "subject": st.none() | name,
        }
    ),
    "role_has_action": record({"principal": principal, "action": st.sampled_from(ACTIONS)}),
    "terms": record({"class": retention, "now": seconds}),
    "deadlines": record(
        {"class": retention, "segments": st.lists(record({"oldest": seconds, "newest": seconds}), max_size=3)}
    ),
    "deletion": record(
        {
            "kind": st.sampled_from(["erase", "expire"]),
            "now": seconds,
            "clock": record({"jump": seconds, "tolerance": seconds}),
            "targets": st.lists(target, max_size=3),
        }
    ),
    "sink_use": record({"sink": record({"tenant": name, "classes": st.lists(name)}), "tenant": name, "class": name}),
    "model_use": record({"model": record({"name": name, "remote": st.booleans()}), "class": retention}),
}


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("rule", INPUTS)
def test_both_engines_agree_on_every_input_even_malformed(opa, rule):
    embedded, remote = EmbeddedEngine(assemble({})), ServerEngine(assemble({}), opa.url)

    @settings(max_examples=150 if rule == "oidc_roles" else 400)
    @given(INPUTS[rule], st.lists(st.tuples(st.integers(0, 99), junk), max_size=2))
    def agree(document, damage):
        document = copy.deepcopy(document)
        for at, value in damage:
            found = list(places(document))
            container, key = found[at % len(found)] if found else ({}, "")
            container[key] = copy.deepcopy(value)
            if value == "missing":
                del container[key]
        answers = [engine.evaluate(rule, document) for engine in (embedded, remote)]
        if rule == "oidc_roles":  # Its order means nothing.
            answers = [sorted(answer, key=itemgetter("tenant", "role")) for answer in answers]
        assert answers[0] == answers[1]

    agree()


def test_the_listed_actions_are_those_that_rego_grants():
    text = built_in_files()["access.rego"].partition("grants :=")[2].partition("purposes :=")[0]
    assert set(text.split('"')[1::2]) - {*TOKEN_ROLES, "owner"} == set(ACTIONS)


def test_a_stopped_opa_denies_and_deletes_nothing(keep, opa):
    keep.configure(f'[policy]\nopa_url = "{opa.url}"')
    keep.ingest(PEOPLE, "--retention", "short")
    opa.stop()
    for command in (["events"], ["erase", "--subject", "alice-s", "--yes"], ["sweep"], ["ingest", keep.file(PEOPLE)]):
        assert keep(*command, exit=5)["error"]["code"] == "policy_unavailable"
    opa.start()
    assert len(keep.texts()) == 5


def own_rules(keep, text):
    if not (keep.home / "rules").exists():
        (keep.home / "rules").mkdir()
        keep.configure('[policy]\nfolder = "rules"')
    (keep.home / "rules" / "mine.rego").write_text("package sourcekeep\n" + text)


NO_DEBUGGING = 'deny contains "not for debugging" if input.purpose == "debugging"'


def test_own_rego_binds_once_applied(built):
    own_rules(built, NO_DEBUGGING)
    assert built("policy", "check")["pending"]
    built("events", "--purpose", "debugging")
    built("policy", "apply", exit=2)
    built("policy", "apply", "--yes")
    assert "not for debugging" in built("events", "--purpose", "debugging", exit=5)["error"]["message"]
    decision = built("policy", "explain", "--role", "privacy", "--action", "export", "--for-purpose", "debugging")
    assert decision["decisions"][0]["reasons"] == ["not for debugging"]


@pytest.mark.parametrize("with_opa", [True, False])
@pytest.mark.parametrize(
    "broken",
    [
        "deny contains {{",
        'deny contains "x" if nope(1)',
        'deny contains "x" if true',
        'deny contains "x" if max([1, 2]) == 5',
        "access := 7",
    ],
)
def test_broken_rego_is_refused_and_the_old_stays(built, broken, with_opa, monkeypatch):
    if not with_opa:
        monkeypatch.setattr(shutil, "which", lambda program: None)
    own_rules(built, NO_DEBUGGING)
    built("policy", "apply", "--yes")
    own_rules(built, broken)
    assert built("policy", "check", exit=1)["problems"]
    built("policy", "apply", "--yes", exit=1)
    built("events", "--purpose", "debugging", exit=5)
    assert len(built.texts()) == 5


def test_policy_decides_which_model_sees_a_class(keep, server):
    keep.configure(server.settings() + '[retention.private]\nsource = "9d"\nremote_models = false')
    keep.ingest(PEOPLE[:3], "--retention", "private")
    keep.ingest(PEOPLE[3:])
    keep("store", "add", "notes", "--kind", "notes", "--writer", "remote")
    assert keep.verdict() == ("unavailable", "policy_denied", "never_drilled")
    keep("repair", "notes", exit=4)
    keep("drill", "notes")
    keep("repair", "notes", "--accept-loss")
    assert "BB-20931" in str(server.seen)
    assert "QX-7F3K" not in str(server.seen)


def released(name):
    return (ROOT / "tests/formats/1-policy" / name).read_text()


def test_an_unedited_copy_of_an_earlier_built_in_file_is_renewed(built, client):
    built.force_rego({"access.rego": released("access.rego"), "mine.rego": f"package sourcekeep\n{NO_DEBUGGING}"})
    assert built("policy", "show", "access.rego")["files"]["access.rego"] == built_in_files()["access.rego"]
    assert client("admin").post("/v1/tokens", json={"roles": ["agent"], "tenant": "other"}).status_code == 403
    built("events", "--purpose", "debugging", exit=5)


def test_an_edited_copy_of_an_earlier_built_in_file_is_kept(built, client):
    edited = released("access.rego").replace('"admin": {', '"reader": {"events.read"},\n\t"admin": {')
    built.force_rego({"access.rego": edited})
    assert client("reader").get("/v1/events").status_code == 200
    assert len(built.texts()) == 5


@pytest.mark.parametrize("on_server", [False, True])
def test_what_a_replaced_file_lacks_is_denied_and_doctor_says_what_to_add(built, request, on_server):
    if on_server:
        built.configure(f'[policy]\nopa_url = "{request.getfixturevalue("opa").url}"')
    without_action = built_in_files()["access.rego"].replace('"sweep", ', "")
    built.force_rego({"access.rego": without_action, "token_roles.rego": "package sourcekeep"})
    built("sweep", exit=5)
    built("token", "create", "--role", "agent", exit=5)
    assert len(built.texts()) == 5
    fixes = " ".join(check["fix"] or "" for check in built("doctor")["checks"])
    assert 'add "sweep" to' in fixes and "token_roles := sort(" in fixes


def test_doctor_names_a_policy_that_does_not_answer(keep, opa):
    keep.configure(f'[policy]\nopa_url = "{opa.url}"')
    opa.stop()
    [check] = keep("doctor", exit=1)["checks"]
    assert (check["name"], check["status"]) == ("policy", "error")
