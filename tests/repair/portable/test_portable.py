import json
from base64 import b64decode, b64encode

import pytest

from sourcekeep.repair.portable import exporting
from support.keep import DAY, PEOPLE, Keep, event
from support.portable import STAMP, export, import_unsigned, lines, refused, vex_record

CARLA = [vex_record("a", "Carla keeps a capybara."), vex_record("b", "Carla sails.", created_at=STAMP)]
BOTH = pytest.mark.parametrize("format", ["vmig", "pam"])


def listed(keep, store, *fields):
    return sorted(json.dumps([item[name] for name in fields]) for item in keep("store", "items", store)["items"])


@BOTH
def test_every_kind_of_store_moves_to_another_ledger(keep, server, tmp_path, format):
    keep.configure(server.settings())
    moves = [("Paris", "2026-01-01"), ("Lyon", "2026-02-01"), ("Nice", "2026-02-01")]
    keep.ingest([*PEOPLE, *(event("c", "h", city, f"I live in {city}.", time=time) for city, time in moves)])
    other = Keep.new(tmp_path / "other")
    for kind, options in (("notes", ()), ("kg", ()), ("embeddings", ("--embedder", "remote"))):
        keep.build(kind, kind, *options)
        path, key = export(keep, kind, format)
        assert other("store", "import", kind, path, "--key", key)["kind"] == ("kg" if kind == "kg" else "notes")
        fields = "text", "sources", "fact", "speaker", "time", "status", "valid_to"
        assert listed(other, kind, *fields) == listed(keep, kind, *fields)
        assert set(listed(other, kind, "origin", "orphan")) == {'["imported", true]'}
        assert "QX-7F3K" in other("search", kind, "order", "--subject", "alice-s")["hits"][0]["text"]
        assert "imported, orphan" in other.run("store", "items", kind)[1]
        assert other.verdict(kind)[:2] == ("unavailable", "orphans")
        for back in ("vmig", "pam"):
            path, key = export(other, kind, back)
            keep("store", "import", f"{kind}-{back}", path, "--key", key)
            assert listed(keep, f"{kind}-{back}", *fields) == listed(keep, kind, *fields)
    assert {'["superseded"]', '["contradicted"]'} < set(listed(other, "kg", "status"))
    other("search", "embeddings", "order", "--mode", "dense", exit=2)
    assert not [word for word in (b"QX-7F3K", b"alice-s", b"ticket-one") if word in other.bytes_at_rest()]


def test_exports_are_private_audited_and_spare_the_ledger(built):
    out = built.folder / "n.vmig.jsonl"
    reply = built("store", "export", "notes", "--format", "vex", "--out", out)
    assert {path.name: path.stat().st_mode & 0o777 for path in built.folder.glob("*n.vmig*")} == dict.fromkeys(
        ("n.vmig.jsonl", "n.vmig.sig", "n.vmig.meta.json"), 0o600
    )
    assert reply["public_key"] in built.run("store", "export", "notes", "--format", "pam", "--out", out)[1]
    assert [act["details"]["format"] for act in built("audit", "--action", "items.export")["entries"]] == [
        "vmig",
        "pam",
    ]
    assert lines(export(built, "notes", "jsonl")[0]) == built("store", "items", "notes")["items"]
    for target in (built.database, built.key_folder / "journal.db", built.folder, built.folder / "absent" / "x"):
        built("store", "export", "notes", "--format", "pam", "--out", target, exit=2)
    built.sql("UPDATE memory SET sealed = x'00'")
    built("store", "export", "notes", "--format", "pam", "--out", built.folder / "damaged.pam", exit=7)
    assert not (built.folder / "damaged.pam").exists()


def test_an_erasure_during_an_export_wins(built, monkeypatch):
    write = exporting._write

    def erase_first(*arguments):
        monkeypatch.setattr(exporting, "_write", write)
        built("erase", "--subject", "alice-s", "--yes")
        return write(*arguments)

    monkeypatch.setattr(exporting, "_write", erase_first)
    assert {record["metadata"]["user_id"] for record in lines(export(built, "notes", "vmig")[0])} == {"bobby-s"}


@pytest.mark.parametrize("with_events", [True, False])
def test_imported_memory_is_unavailable_until_it_is_dropped(keep, with_events):
    keep.ingest([event("carla-s", "h", "1", "My order is QX-7F3K.")] * with_events + PEOPLE[:with_events], exit=None)
    import_unsigned(keep, "moved", CARLA, "--subject", "carla-s")
    for command in (("drill",), ("repair",), *[("repair", "--full")] * 4):
        keep(*command, "moved", exit=None if command == ("drill",) else 0)
        assert keep.verdict("moved")[:2] == ("unavailable", "orphans")
        assert {record["text"] for record in CARLA} <= set(keep.items("moved"))
    assert keep.verdict("moved", "--subject", "carla-s")[:2] == ("unavailable", "orphans")
    assert len(lines(export(keep, "moved", "vmig")[0])) == 2 + with_events
    keep("store", "remove", "moved", exit=1)
    assert keep("repair", "moved", "--drop-orphans")["items"] == with_events
    assert keep.verdict("moved")[:2] == (("recoverable",) if with_events else ("unavailable", "no_evidence"))
    keep("verify")


def test_holds_erasure_backup_and_restore_reach_it(keep):
    records = [*CARLA, vex_record("v", None, vector=[0.123456]), vex_record("d", "Dora rows.", "dora-s")]
    import_unsigned(keep, "moved", records)
    (held,) = keep("export", "--subject", "carla-s")["stores"]
    assert len(held["items"]) == 2 and "0.123456" in str(held["imported"]) and "Dora" not in str(held)
    assert not [word for word in (b"capybara", b"carla", b"0.123456") if word in keep.bytes_at_rest()]
    keep("backup", keep.folder / "backup")
    hold = keep("hold", "add", "--subject", "carla-s", "--reason", "case")["id"]
    keep("erase", "--subject", "carla-s", "--yes", exit=5)
    keep("repair", "moved", "--drop-orphans", exit=5)
    said = keep.run("erase", "--subject", "carla-s", "--yes", "--defer")[1]
    assert "are restricted" in said and "Nothing is held" not in said
    assert keep.items("moved") == ["Dora rows."] and len(keep.items("moved", "--purpose", "legal")) == 3
    assert keep("hold", "release", hold)["erasures"][0]["items"] == 3
    keep("restore", keep.folder / "backup", "--yes")
    assert keep.items("moved", "--purpose", "legal") == ["Dora rows."]
    erased = keep("erase", "--subject", "dora-s", "--yes")
    assert (erased["events"], erased["items"], erased["receipt"]["stores"][0]["remaining"]) == (0, 1, 0)
    keep("verify")


def test_nothing_erased_comes_back_but_a_returning_person_starts_afresh(keep):
    records = [*CARLA, vex_record("f", "From the future.", created_at=keep.time(5 * DAY))]
    import_unsigned(keep, "moved", records)
    keep("erase", "--subject", "carla-s", "--yes")
    for name, options in (("second", ()), ("renamed", ("--subject", "other-s")), ("later", ())):
        keep.advance(9 * DAY * (name == "later"))
        report = import_unsigned(keep, name, records, *options)
        assert (report["items"], report["skipped"][0]["records"], keep.items(name)) == (0, 3, [])
    assert import_unsigned(keep, "afresh", [vex_record("n", "New.", created_at=keep.time())])["items"] == 1


@BOTH
@pytest.mark.parametrize("selector", [("--history", "ticket-two"), ("--history", "ticket-two", "--event", "1")])
def test_it_goes_with_the_events_that_it_cites(built, format, selector):
    path, key = export(built, "notes", format)
    before = built.copy(built.folder.with_name("before"))
    built("store", "import", "moved", path, "--key", key)
    assert built("erase", *selector, "--yes")["items"] == 2
    before("erase", *selector, "--yes")
    before("store", "import", "moved", path, "--key", key)
    for keep in (built, before):
        assert sorted(keep.items("moved")) == sorted(each["text"] for each in PEOPLE if "ZZ9PLU" not in each["text"])
        keep("verify")


def test_it_goes_with_everyone_that_it_is_about(keep):
    keep.ingest([event("alice-s", "h", "1", "My order is QX-7F3K.", also_about=["bobby-s"])])
    keep.build()
    path, key = export(keep, "notes", "vmig")
    keep("store", "import", "moved", path, "--key", key)
    import_unsigned(keep, "renamed", CARLA, "--subject", "c-17")
    assert {record["metadata"]["user_id"] for record in lines(export(keep, "renamed", "vmig")[0])} == {"c-17"}
    for store, subject in (("moved", "bobby-s"), ("renamed", "carla-s")):
        assert keep.items(store)
        keep("erase", "--subject", subject, "--yes")
        assert keep.items(store) == []


def test_it_goes_with_someone_that_its_history_names_later(built):
    path, key = export(built, "notes", "vmig")
    built("store", "import", "moved", path, "--key", key)
    built.ingest([event("alice-s", "ticket-two", "2", "Carla comes too.", also_about=["carla-s"])])
    built("erase", "--subject", "carla-s", "--yes")
    assert len(built.items("moved")) == 4 and "ZZ9PLU" not in str(built.items("moved"))


def test_the_console_says_that_it_is_held(keep, console):
    import_unsigned(keep, "moved", CARLA)
    shown = console("privacy").subject("carla-s").text
    assert "Imported memory or probes are held" in shown and "spelling" not in shown


def test_its_class_sets_its_deadlines(keep):
    import_unsigned(keep, "moved", CARLA, "--retention", "remembered")
    import_unsigned(keep, "fixed", [vex_record("d", "Dora rows.", "dora-s")], "--retention", "fixed")
    keep("erase", "--subject", "dora-s", "--yes", exit=5)
    assert import_unsigned(keep, "none", CARLA, "--retention", "none")["items"] == 0
    assert (
        "past its deadline" in import_unsigned(keep, "old", CARLA[1:], "--retention", "dated")["skipped"][0]["reason"]
    )
    keep.advance(30 * DAY - 1)
    assert len(keep.items("moved")) == 2
    keep.advance(1)
    assert keep.items("moved") == [] and import_unsigned(keep, "unswept", CARLA)["items"] == 0
    assert keep("sweep")["items"] == 3
    assert import_unsigned(keep, "swept", CARLA)["items"] == 0
    keep("verify")


def test_a_change_of_class_moves_them_and_leaves_it_without_source(keep):
    import_unsigned(keep, "moved", CARLA, "--retention", "short")
    keep("histories", "set", "--subject", "carla-s", "--retention", "remembered", "--yes")
    keep.advance(11 * DAY)
    assert listed(keep, "moved", "orphan") == ["[true]"] * 2


def test_the_size_cap_hides_none_of_it(keep):
    import_unsigned(keep, "moved", [vex_record(str(at), f"{at} {'word ' * 100}") for at in range(600)])
    assert len(keep.items("moved")) == 600


def test_wrong_requests_store_nothing(built):
    path, key = export(built, "notes", "vmig")
    assert "2 subjects" in refused(built, path, "--key", key, "--subject", "alice-s", exit=2)
    assert "retention class" in refused(built, path, "--key", key, "--retention", "absent", exit=1)
    for other in (built.file(PEOPLE), built.file(b""), built.file(b"\xff\xfe\x00"), built.database):
        assert "neither" in refused(built, other, "--key", key, exit=1)
    built("store", "import", "notes", path, "--key", key, exit=1)
    built("store", "import", "no name", path, "--key", key, exit=2)
    assert built.sql("SELECT count(*) FROM segments") == [(3,)]


@BOTH
def test_over_http(built, client, format):
    reply = client("privacy").get("/v1/stores/notes/export", params={"format": format, "subject": "bobby-s"}).json()
    body = {"name": "moved", "key": reply["public_key"]} | {part: reply[part] for part in ("data", "signature", "meta")}
    changed = b64encode(b64decode(reply["data"]).replace(b"BB-20931", b"BB-20932")).decode()
    operator, key_file = client("operator"), built.file(reply["public_key"].encode())
    for change, code in (
        ({"data": changed}, "not_authentic"),
        ({"data": "?"}, "usage"),
        ({"key": str(key_file)}, "usage"),
    ):
        response = operator.post("/v1/imports", json=body | change)
        assert (response.status_code, response.json()["code"]) == (422, code)
    assert operator.post("/v1/imports", json=body).status_code == 201
    assert sorted(built.items("moved")) == sorted(built.items("notes", "--subject", "bobby-s"))
