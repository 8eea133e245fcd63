import json

import cbor2
import pytest

from support.keep import DAY, PEOPLE
from support.portable import COMPONENTS, PINNED, SDK, STAMP, artifact, as_json, export, hashed, refused


def exported(keep, store, *options):
    """The export, checked here by the SDK's rules and then by a second import."""
    path, key = export(keep, store, "pam", *options)
    found = json.loads(path.read_text())
    entries = [entry for name in COMPONENTS for entry in found[name]]
    assert found["root_hash"] == hashed(sorted(entry["id"] for entry in entries))
    for name, fields in zip(COMPONENTS, SDK, strict=True):
        for entry in found[name]:
            assert entry.keys() == {*fields, "id", "parent_ids", "created_at", "tags", "schema_version"}
            assert entry["id"] == hashed({key: value for key, value in entry.items() if key != "id"})
    keep("store", "import", f"again-{keep.files}", path, "--key", key, *(options or ("--subject", "carla-s")))
    return found


@pytest.mark.parametrize("encode", [as_json, cbor2.dumps, lambda value: b"PAM\x01" + cbor2.dumps(value)])
@pytest.mark.parametrize("sdk", [True, False], ids=["sdk", "spec"])
def test_all_five_components_survive_in_either_dialect(keep, sdk, encode):
    given = artifact(sdk)
    assert keep("store", "import", "moved", keep.file(encode(given)), *PINNED)["items"] == 5
    for word in ("wohne", "lives", "invoice", "parcel", "terse"):
        assert word in keep("search", "moved", word, "--subject", "carla-s")["hits"][0]["text"]
    found, parents = exported(keep, "moved"), []
    assert "mallory" not in json.dumps(found)
    for name in COMPONENTS:
        (entry,), (original,) = found[name], given.get("components", given)[name]
        assert entry == original if sdk else f"sourcekeep:original_id={original['id']}" in entry["tags"]
        assert entry["parent_ids"] == parents
        parents = [entry["id"]]
    assert sdk or all(word in json.dumps(found) for word in ("s-17", "Ask the depot", "Nord", "clerk", "order"))


def test_the_sdk_hashes_its_defaults_whether_or_not_the_file_has_them(keep):
    given = artifact(True)
    del given["episodic"][0]["event_type"], given["episodic"][0]["parent_ids"]
    given["episodic"][0]["salience"] = 1
    keep("store", "import", "moved", keep.file(as_json(given)), *PINNED)
    assert exported(keep, "moved")["episodic"] == artifact(True)["episodic"]


SPOILT = {
    "changed": (lambda c: c["semantic"][0].update(object="Bonn"), "id of its content"),
    "field added": (lambda c: c["working"][0].update(extra=1), "id of its content"),
    "wrong id": (lambda c: c["identity"][0].update(id="blake3:00"), "id of its content"),
    "dropped": (lambda c: c["identity"].clear(), "root hash"),
    "added": (lambda c: c["identity"].append(c["identity"][0]), "root hash"),
    "moved": (lambda c: c["working"].append(c["identity"].pop()), "Nothing was imported"),
    "parent dropped": (lambda c: c["episodic"].clear(), "graph is broken"),
    "cycle": (lambda c: c["episodic"][0].update(parent_ids=[c["identity"][0]["id"]]), "cycle"),
    "no list": (lambda c: c.update(working=3), "not a list"),
    "no object": (lambda c: c.update(working=[3]), "no id"),
    "odd parents": (lambda c: c["working"][0].update(parent_ids=[[]]), "parents"),
}


@pytest.mark.parametrize("sdk", [True, False], ids=["sdk", "spec"])
def test_tampering_is_refused(keep, sdk):
    for spoil, cause in SPOILT.values():
        given = artifact(sdk)
        spoil(given.get("components", given))
        assert cause in refused(keep, keep.file(as_json(given)), *PINNED)
    assert "graph is broken" in refused(keep, keep.file(as_json(artifact(sdk, ["blake3:00"]))), *PINNED)
    for change in ({"signature": ""}, {"signature": "zz"}, {"root_hash": ""}, artifact(not sdk)):
        refused(keep, keep.file(as_json(artifact(sdk) | change)), *PINNED)
    assert "not signed by" in refused(keep, keep.file(as_json(artifact(sdk))), *PINNED[2:], "--key", "ab" * 32)


def test_what_is_not_plain_data_is_refused(keep):
    looped = artifact(True)
    looped["metadata"] = looped
    for data in (
        b"PAM\x01" + cbor2.dumps(looped, value_sharing=True),
        cbor2.dumps(artifact(True) | {"metadata": b"bytes"}),
        cbor2.dumps(artifact(True))[:-9],
        as_json(artifact(True))[:-9],
        b'{"pam_version":' + b"[" * 100_000,
    ):
        assert "damaged" in refused(keep, keep.file(data), *PINNED)
    assert "version" in refused(keep, keep.file(as_json(artifact(True) | {"pam_version": "2.0"})), *PINNED, exit=1)
    assert "whose" in refused(keep, keep.file(as_json(artifact(True))), *PINNED[:2], exit=2)


def test_our_items_descend_from_episodes_that_hold_no_source_text(keep):
    keep.ingest([PEOPLE[0] | {"text": "My order is QX-7F3K. What lovely weather."}, *PEOPLE[1:]])
    keep.build("kg")
    found = exported(keep, "kg", "--subject", "alice-s")
    episodes = {entry["id"]: entry for entry in found["episodic"]}
    order = next(entry for entry in found["semantic"] if entry["object"] == "QX-7F3K")
    assert order["parent_ids"] == order["source_event_ids"]
    assert {"sourcekeep:history=ticket-one", "sourcekeep:event=1"} < set(episodes[order["parent_ids"][0]]["tags"])
    assert not [word for word in ("weather", "bobby") if word in json.dumps(found)]
    again = exported(keep, f"again-{keep.files}", "--subject", "alice-s")
    for name in COMPONENTS:
        assert {entry["id"]: entry for entry in again[name]} == {entry["id"]: entry for entry in found[name]}


def test_an_entry_goes_no_later_than_what_it_was_derived_from(keep):
    path = keep.file(as_json(artifact(True, times=[keep.time(-8 * DAY), *[keep.time(DAY)] * 4])))
    keep("store", "import", "moved", path, *PINNED, "--retention", "dated")
    assert len(keep.items("moved")) == 5
    keep.advance(2 * DAY)
    assert keep.items("moved") == []
    keep("erase", "--subject", "dora-s", "--yes")
    path = keep.file(as_json(artifact(True, times=[STAMP, *[keep.time(5)] * 4])))
    keep.advance(10)
    assert keep("store", "import", "second", path, *PINNED[:2], "--subject", "dora-s")["items"] == 0
