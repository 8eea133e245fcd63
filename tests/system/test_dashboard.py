"""Every query of the Grafana dashboard, on a real Prometheus that scrapes a real server with one token."""

import json
import re
import subprocess
from contextlib import ExitStack, contextmanager

import httpx2 as httpx
import pytest
import yaml

from support.keep import PEOPLE
from support.outside import ROOT, free_port, listening, need, wait_for

DASHBOARD = json.loads((ROOT / "deploy/dashboard.json").read_text())
PRICES = "usd_per_million_input = 10\nusd_per_million_output = 10"


@contextmanager
def prometheus(folder, target, token):
    """Yield a client of a Prometheus that scrapes the target twice over, as it would two replicas."""
    replicas = [{"targets": [target], "labels": {"instance": name}} for name in ("one", "two")]
    job = {"job_name": "sourcekeep", "authorization": {"credentials": token}, "static_configs": replicas}
    config = {"global": {"scrape_interval": "3s"}, "scrape_configs": [job]}
    (folder / "prometheus.yaml").write_text(yaml.safe_dump(config))
    port = free_port()
    command = [need("prometheus"), "--config.file=prometheus.yaml", f"--web.listen-address=127.0.0.1:{port}"]
    command += ["--storage.tsdb.path=tsdb", "--scrape.discovery-reload-interval=100ms", "--log.level=error"]
    with ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, cwd=folder))
        stack.callback(process.kill)
        wait_for(lambda: listening(port))
        yield stack.enter_context(httpx.Client(base_url=f"http://127.0.0.1:{port}/api/v1", trust_env=False))


@pytest.mark.usefixtures("quick_passphrases")
def test_every_query_gives_data_and_counts_no_replica_twice(served, server, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCEKEEP_PASSPHRASE", "only for tests")
    keep = served.keep
    token = served.token("auditor", options=["--all-tenants"])
    with prometheus(tmp_path, served.url.removeprefix("http://"), token) as api:  # Its first scrape takes a while.
        keep.configure(server.settings(more=PRICES) + "[budget]\ntokens_per_month = 1_000_000\nusd_per_month = 40")
        for tenant in ("acme", "bolt"):
            keep.ingest(PEOPLE, "--tenant", tenant)
            keep("store", "add", "notes", "--kind", "notes", "--writer", "remote", "--tenant", tenant)
        drill = keep("drill", "notes", "--tenant", "acme")
        assert served.client("auditor").spending(since="1h").budget.usd_per_month == 40
        keep("backup", tmp_path / "data.backup")
        keep("keys", "backup", tmp_path / "keys.backup")

        def values(query, tenant=".*"):
            reply = api.get("query", params={"query": query.replace("$tenant", tenant)})
            if reply.status_code == 503:  # It is starting.
                return []
            return [float(series["value"][1]) for series in reply.raise_for_status().json()["data"]["result"]]

        wait_for(lambda: values("count(count by (instance) (sourcekeep_key_backup_age_seconds))") == [2])
        queries = {panel["title"]: [target["expr"] for target in panel["targets"]] for panel in DASHBOARD["panels"]}
        assert [query for panel in queries.values() for query in panel if not values(query)] == []

        shown = {title: values(panel[0]) for title, panel in queries.items()}
        assert (shown["Recoverable"], shown["Unproven"], shown["Unavailable"]) == ([1], [1], [0])
        assert shown["Tokens this month"] == [server.tokens]
        assert shown["Cost: share of the cap"] == [pytest.approx(drill["spent"]["usd"] / 40)]
        assert shown["Drill duration"] == [pytest.approx(drill["spent"]["seconds"], abs=0.5)]
        assert all(0 <= score <= 1 for score in shown["Gate scores"])
        assert values(queries["Recoverable"][0], tenant="bolt") == [0]

        [tenants] = [variable for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"]
        metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", tenants["query"]).groups()
        assert api.get(f"label/{label}/values", params={"match[]": metric}).json()["data"] == [
            "acme",
            "bolt",
            "default",
        ]
