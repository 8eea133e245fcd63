def test_readiness_names_the_dependency_that_failed(keep, client):
    http = client("operator")
    assert http.get("/readyz").json()["checks"] == dict.fromkeys(
        ["database", "keys", "journal", "policy", "writes"], "ok"
    )
    (keep.key_folder / "root.key").unlink()
    checks = http.get("/readyz").json()["checks"]
    assert checks == {
        "database": "ok",
        "keys": "key_missing",
        "journal": "unknown",
        "policy": "ok",
        "writes": "unknown",
    }
