import json
from base64 import b64decode

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from support.keep import DAY, PEOPLE, Keep
from support.portable import (
    PINNED,
    artifact,
    as_json,
    canonical,
    export,
    refused,
    sdk_token,
    specification_token,
)

FOR_BILLING = ("--audience", "billing")
BOBBY = "sourcekeep:user_id=bobby-s"


def file_with(keep, *tokens, sdk=True):
    return keep.file(as_json(artifact(sdk) | {"capability_tokens": list(tokens)}))


def recalled(keep, store):
    return keep("context", store, "order", "--subject", "alice-s")["context"]


def test_the_token_and_the_key_file_are_as_the_sdk_reads_them(built):
    path, _ = export(built, "notes", "pam", *FOR_BILLING, "--expires", "2999-01-01")
    envelope = json.loads(path.read_text())
    (token,) = envelope["capability_tokens"]
    signature = bytes.fromhex(token.pop("issuer_signature"))

    key = Ed25519PublicKey.from_public_bytes(path.with_suffix(".pam.pub").read_bytes())
    key.verify(signature, canonical(token))
    key.verify(bytes.fromhex(envelope["signature"]), envelope["root_hash"].encode())
    assert token.keys() == sdk_token().keys() - {"issuer_signature"}
    assert token["scope"] == {"type": "wildcard", "value": "*"}
    assert token["permissions"] == ["read", "rehydrate"]
    assert token["expires_at"] == "2999-01-01T00:00:00+00:00"
    assert built("audit", "--action", "items.export")["entries"][0]["details"]["capability"] == token["id"]


def test_an_export_holds_nothing_outside_its_scope(built):
    out = built.folder / "bobby.pam"
    options = ("--format", "pam", "--out", out, "--expires", "1d", "--scope", f"tag={BOBBY}")
    reply = built("store", "export", "notes", *options)
    bobbys = built.items("notes", "--subject", "bobby-s")

    assert (reply["items"], reply["out_of_scope"]) == (len(bobbys), len(PEOPLE) - len(bobbys))
    assert "alice" not in out.read_text()
    built("store", "import", "moved", out, "--key", f"{out}.pub")
    assert sorted(built.items("moved")) == sorted(bobbys)
    assert "outside the token's scope" in built.run("store", "export", "notes", *options)[1]


def test_a_token_that_cannot_be_issued_writes_no_file(built):
    out = built.folder / "never"
    for format, options, cause in (
        ("vmig", ("--expires", "1d"), "Only Portable"),
        ("pam", FOR_BILLING, "needs an expiry"),
        ("pam", ("--expires", "2020-01-01"), "expired already"),
        ("pam", ("--expires", "1d", "--audience", " "), "must be a name"),
        ("pam", ("--expires", "1d", "--scope", ""), "not understood"),
        ("pam", ("--expires", "1d", "--scope", "component=facts"), "unknown component"),
        ("pam", ("--expires", "1d", "--scope", "tag=absent"), "covers no item"),
        ("pam", ("--expires", "1d", "--permissions", "read,own"), "not known"),
        ("pam", ("--expires", "1d", "--permissions", "export"), "without 'read'"),
    ):
        reply = built("store", "export", "notes", "--format", format, "--out", out, *options, exit=2)
        assert cause in reply["error"]["message"]
    assert not list(built.folder.glob("*never*"))


def test_our_token_cannot_be_removed_changed_or_swapped(built):
    path, key = export(built, "notes", "pam", *FOR_BILLING, "--expires", "1d")
    other, _ = export(built, "notes", "pam", "--expires", "9d")
    envelope = json.loads(path.read_text())
    (token,) = envelope["capability_tokens"]
    *pointers, _notice = envelope["episodic"]

    for change, cause, status in (
        ({"capability_tokens": []}, "has been removed", 5),
        ({"capability_tokens": [], "episodic": pointers}, "root hash", 7),
        ({"capability_tokens": [token | {"audience": None}]}, "was changed", 7),
        ({"capability_tokens": json.loads(other.read_text())["capability_tokens"]}, "another file", 5),
    ):
        assert cause in refused(built, built.file(as_json(envelope | change)), "--key", key, *FOR_BILLING, exit=status)


def test_a_token_that_does_not_count_imports_nothing(keep):
    for token, options, cause, status in (
        (sdk_token(audience="billing"), (), "no audience was given", 5),
        (sdk_token(audience="billing"), ("--audience", "sales"), "not for 'sales'", 5),
        (specification_token(audience="agent:billing"), FOR_BILLING, "not for 'billing'", 5),
        (sdk_token(expires_at=keep.time(-1)), (), "expired at", 5),
        (sdk_token(expires_at="0001-01-01T00:00:00"), (), "expired at", 5),
        (sdk_token(permissions=["export", "rehydrate"]), (), "permission 'read'", 5),
        (sdk_token(binding_params={"max_entries": 1}), (), "cannot enforce", 5),
        (sdk_token(scope={"type": "tag", "value": []}), (), "covers nothing", 5),
        (sdk_token(signer=Ed25519PrivateKey.generate()), (), "not issued by", 7),
        (sdk_token() | {"issuer_signature": ""}, (), "not issued by", 7),
        (sdk_token() | {"issuer_signature": "zz"}, (), "damaged", 7),
        (sdk_token(expires_at="soon"), (), "damaged", 7),
        (sdk_token(scope={"type": ["tag"]}), (), "damaged", 7),
        (sdk_token(permissions="read"), (), "damaged", 7),
        (None, (), "damaged", 7),
    ):
        assert cause in refused(keep, file_with(keep, token), *PINNED, *options, exit=status)

    unsigned = keep.file(as_json(artifact(True) | {"signature": "", "capability_tokens": [sdk_token()]}))
    assert "against a key" in refused(keep, unsigned, "--allow-unsigned", exit=2)


def test_each_kind_of_scope_limits_what_is_taken(keep):
    fact_id = artifact(True)["semantic"][0]["id"]
    cases = (
        (sdk_token(), 5),
        (sdk_token(scope={"type": "component", "value": ["semantic", "working"]}), 2),
        (sdk_token(scope={"type": "entry_ids", "value": fact_id}), 1),
        (sdk_token(scope={"type": "tag", "value": ["t", "u"]}), 5),
        (specification_token({"type": "component", "components": ["identity"]}), 1),
        (specification_token({"type": "entry_list", "entry_ids": [fact_id]}), 1),
        (specification_token({"type": "tag_predicate", "operator": "all_of", "tags": ["t"]}), 1),
        (specification_token({"type": "tag_predicate", "operator": "none_of", "tags": ["u"]}), 1),
    )
    for number, (token, taken) in enumerate(cases):
        reply = keep("store", "import", f"moved-{number}", file_with(keep, token), *PINNED)
        assert (reply["items"], reply["out_of_scope"]) == (taken, 5 - taken)
    assert keep.items("moved-2") == ["Carla lives in Köln"]


def test_each_entry_is_held_on_the_terms_of_its_own_token(keep):
    def token(component, **fields):
        return sdk_token(scope={"type": "component", "value": [component]}, **fields)

    path = file_with(
        keep,
        token("working", expires_at=keep.time(DAY)),
        token("semantic", permissions=["read", "export"], audience="billing"),
        token("identity", audience="sales"),
        token("procedural", expires_at=keep.time(-1)),
    )
    said = keep.run("store", "import", "moved", path, *PINNED, *FOR_BILLING)[1]
    assert "outside the token's scope: 3 records" in said and "expires here" in said

    for format in ("pam", "vmig", "jsonl"):
        out = keep.folder / f"again.{format}"
        reply = keep("store", "export", "moved", "--format", format, "--out", out)
        assert (reply["items"], reply["withheld"]) == (1, 1)
        assert "parcel" not in out.read_text()
    keep.advance(DAY)
    assert keep.items("moved") == ["Carla lives in Köln"]


def test_a_token_can_come_apart_from_its_file(built):
    path = file_with(built, sdk_token(expires_at=built.time(-1)))
    token = built.file(as_json(sdk_token(scope={"type": "component", "value": "semantic"})))
    assert built("store", "import", "moved", path, *PINNED, "--token", token)["items"] == 1

    assert "holds no" in refused(built, path, *PINNED, "--token", built.file(b"[]"), exit=1)
    vex, key = export(built, "notes", "vmig")
    assert "is Vex" in refused(built, vex, "--key", key, "--token", token, exit=2)


@pytest.mark.parametrize("swept", [False, True])
def test_memory_is_recalled_until_its_token_expires_and_a_new_token_brings_it_back(built, swept):
    path, key = export(built, "notes", "pam", *FOR_BILLING, "--expires", "1d")
    reply = built("store", "import", "moved", path, "--key", key, *FOR_BILLING)
    (token,) = reply["tokens"]
    assert built("audit", "--action", "items.import")["entries"][0]["details"]["capabilities"] == [token["id"]]

    built.advance(DAY - 2)
    assert "QX-7F3K" in recalled(built, "moved")
    built.advance(2)
    assert "QX-7F3K" not in recalled(built, "moved")
    if swept:
        assert built("sweep")["items"] == reply["items"]
    assert "expired" in refused(built, path, "--key", key, *FOR_BILLING, exit=5)

    path, key = export(built, "notes", "pam", "--expires", "1d")
    built("store", "import", "renewed", path, "--key", key)
    assert "QX-7F3K" in recalled(built, "renewed")
    built("verify")


def test_a_new_token_does_not_undo_an_erasure(built, tmp_path):
    other = Keep.new(tmp_path / "other")
    path, key = export(built, "notes", "pam", "--expires", "1d")
    other("store", "import", "moved", path, "--key", key)
    other("erase", "--history", "ticket-two", "--event", "1", "--yes")
    other.advance(2 * DAY)

    path, key = export(built, "notes", "pam", "--expires", "9d")
    other("store", "import", "renewed", path, "--key", key)
    assert sorted(other.items("renewed")) == sorted(said["text"] for said in PEOPLE if "ZZ9" not in said["text"])


def test_a_minimum_retention_may_not_outlast_the_token(keep):
    path = file_with(keep, sdk_token(expires_at=keep.time(DAY)))
    assert "has a minimum" in refused(keep, path, *PINNED, "--retention", "fixed", exit=2)


def test_no_change_of_class_keeps_memory_beyond_its_token(keep):
    path = file_with(keep, sdk_token(expires_at=keep.time(20 * DAY)))
    keep("store", "import", "moved", path, *PINNED, "--retention", "short")
    keep("histories", "set", "--subject", "carla-s", "--retention", "remembered", "--yes")
    keep.advance(19 * DAY)
    assert len(keep.items("moved")) == 5
    keep.advance(DAY)
    assert keep.items("moved") == []


def test_over_http(built, client):
    asked = {"format": "pam", "audience": "billing", "expires": "1d", "permissions": "read,export"}
    reply = client("privacy").get("/v1/stores/notes/export", params=asked).json()
    assert json.loads(b64decode(reply["data"]))["capability_tokens"] == [reply["token"]]

    operator = client("operator")
    body = {"name": "moved", "key": reply["public_key"], "data": reply["data"]}
    forged = reply["token"] | {"audience": None}
    for change, status, code in (({}, 403, "not_granted"), ({"tokens": [forged]}, 422, "not_authentic")):
        response = operator.post("/v1/imports", json=body | change)
        assert (response.status_code, response.json()["code"]) == (status, code)

    imported = operator.post("/v1/imports", json=body | {"audience": "billing"}).json()
    assert imported["items"] == reply["items"]
    assert imported["tokens"][0]["permissions"] == ["read", "export"]
