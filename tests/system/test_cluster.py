"""Two replicas and two workers on PostgreSQL, Vault, OPA and Temporal, each of which fails in turn."""

import json
import re
import signal
import threading
import time
from base64 import b64decode
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count, pairwise

import httpx2 as httpx
import pytest

from support import cluster as clusters
from support import pipelines
from support.cluster import ended
from support.console import Console
from support.keep import codes, event
from support.models import ScriptedServer, echo
from support.outside import listening, wait_for

pytestmark = pytest.mark.xdist_group("cluster")
WIDTH, HISTORIES = 4, 160
_stores = count()


@pytest.fixture(scope="module")
def model():
    scripted = ScriptedServer()
    yield scripted
    scripted.shutdown()
    scripted.server_close()


@pytest.fixture(scope="module")
def cluster(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("agent")
    (folder / "mine.py").write_text(pipelines.PRELUDE + pipelines.ASKING)

    settings = model.settings(more=f"concurrency = {WIDTH}\nmax_output_tokens = 64")
    settings += f'[pipelines.mine]\nentry = "mine:rebuild"\nfolder = "{folder}"\nmodels = ["remote"]\nconcurrency = 1\n'
    notes = folder / "notes.md"
    settings += f'[sinks.out]\nkind = "markdown"\npath = "{notes}"\ntenant = "desk"\nclasses = ["standard"]\n'
    with clusters.running(settings=settings) as running:
        running.notes = notes
        running.http = running.connect("agent", "operator", "privacy", "auditor")
        said = [event(f"marmot-{n % 8}", f"ticket-{n}", "1", f"My order is QX-{n}7K.") for n in range(HISTORIES)]
        running.http[0].post("/v1/events", json={"events": said}).raise_for_status()
        yield running


class Gate:
    """Holds the model's calls, once `free` have been answered, until it is opened."""

    def __init__(self, model, free=0):
        self._free, self._opened, self.waiting = threading.Semaphore(free), threading.Event(), []
        model.write, model.tokens, model.seen, self.open = self._write, 0, [], self._opened.set

    def _write(self, material):
        if not self._free.acquire(blocking=False):
            self.waiting.append(material)
            self._opened.wait(60)
        return echo(material)


@pytest.fixture
def gate(model):
    gates = []
    yield lambda free=0: gates.append(Gate(model, free)) or gates[-1]
    for each in gates:
        each.open()


def new_store(http, **options):
    name = f"notes-{next(_stores)}"
    http.post("/v1/stores", json={"name": name, "kind": "notes", "writer": "remote", **options}).raise_for_status()
    return name


def start(http, store, what="repairs"):
    return http.post(f"/v1/stores/{store}/{what}").raise_for_status().json()


def leader(cluster, job):
    return wait_for(lambda: next((each for each in cluster.workers if each.log(job=job["id"], attempt=1)), None))


def status(http, store):
    return http.get(f"/v1/stores/{store}/recoverability").json()["status"]


def test_two_workers_share_a_repair_and_temporal_sees_only_ids(cluster, model, gate):
    one, other = cluster.http
    store, held = new_store(one), gate()
    job = one.post(f"/v1/stores/{store}/repairs", headers={"x-request-id": "trace-1"}).json()
    wait_for(lambda: len(held.waiting) == 2 * WIDTH)
    assert other.post(f"/v1/stores/{store}/repairs").status_code == 409
    held.open()
    result = ended(other, job)["result"]
    assert (result["activated"], result["from_scratch"], result["segments_built"]) == (True, True, HISTORIES)
    assert (result["spent"]["tokens"], result["spent"]["model_calls"]) == (model.tokens, HISTORIES)
    assert (len(model.seen), status(other, store)) == (HISTORIES, "recoverable")
    assert all(worker.log(job=job["id"], request_id="trace-1") for worker in cluster.workers)

    history = wait_for(lambda: "EXECUTION_COMPLETED" in (text := cluster.temporal.history(job["id"])) and text)
    payloads = {json.loads(b64decode(data)) for data in re.findall(r'"data":\s*"([^"]*)"', history)}
    assert payloads == {job["id"], "succeeded"}


def test_two_workers_share_a_replay_by_whole_subjects(cluster, model, gate):
    one, other = cluster.http
    store, held = new_store(one, writer=None, pipeline="mine"), gate()
    job = start(one, store)
    wait_for(lambda: len(held.waiting) == 2)
    held.open()

    result = ended(other, job)["result"]
    assert (result["activated"], result["from_scratch"], result["items"]) == (True, True, HISTORIES)
    assert (result["spent"]["tokens"], len(model.seen)) == (model.tokens, HISTORIES)


def test_another_worker_finishes_a_killed_workers_repair_within_the_budget(cluster, model, gate):
    one, other = cluster.http
    store, held = new_store(one, max_tokens=2_000_000), gate(60)
    job = start(one, store)
    wait_for(lambda: len(held.waiting) == 2 * WIDTH and other.get(f"/v1/jobs/{job['id']}").json()["progress"])
    (killed := leader(cluster, job)).kill()
    held.open()
    result = ended(other, job)["result"]
    killed.start().started()
    assert (result["activated"], result["from_scratch"], result["items"]) == (True, True, HISTORIES)
    assert model.tokens < result["spent"]["tokens"] <= 2_000_000  # what the dead worker had reserved stays charged
    assert HISTORIES < len(model.seen) < HISTORIES + 60 and result["spent"]["seconds"] > 5
    assert status(one, store) == "recoverable"


def test_another_worker_finishes_a_frozen_workers_repair_and_the_late_one_changes_nothing(cluster, gate):
    one, other = cluster.http
    store, held = new_store(one, subject="marmot-4"), gate()
    job = start(one, store)
    wait_for(lambda: held.waiting)
    frozen = leader(cluster, job)
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        held.open()
        finished = ended(other, job, 120)
    finally:
        frozen.process.send_signal(signal.SIGCONT)
    wait_for(lambda: any("tried again" in line["message"] for line in frozen.log(job=job["id"])))
    assert (finished["state"], finished["result"]["generation"]) == ("succeeded", 1)
    assert (ended(one, job), status(one, store)) == (finished, "recoverable")


def test_one_limit_binds_both_workers(cluster, model, gate):
    one, _ = cluster.http
    store, held = new_store(one, max_tokens=30_000), gate()
    job = start(one, store)
    wait_for(lambda: len(held.waiting) == 2)  # Under so tight a limit, each worker's first call goes alone.
    held.open()
    result = ended(one, job)["result"]
    assert (codes(result), result["activated"]) == (["max_tokens"], False)
    assert 26_000 < model.tokens <= result["spent"]["tokens"] <= 30_000


def test_a_stopping_worker_hands_its_drill_on_and_any_replica_cancels_it(cluster, gate):
    one, other = cluster.http
    store, held = new_store(one), gate()
    job = start(one, store, "drills")
    wait_for(lambda: held.waiting)
    stopped = leader(cluster, job)
    assert stopped.stop() == 0
    wait_for(lambda: len(held.waiting) == 2 * WIDTH)
    stopped.start()
    other.delete(f"/v1/jobs/{job['id']}")
    assert (ended(one, job)["state"], status(one, store)) == ("cancelled", "unproven")
    stopped.started()


def test_two_replicas_start_each_scheduled_drill_once(cluster):
    one, _ = cluster.http
    store = new_store(one, writer="extractive", subject="marmot-1", drill_every="2s")

    def drills():
        return [job for job in one.get("/v1/jobs").json()["jobs"] if job["store"] == store and job["result"]]

    wait_for(lambda: len(drills()) >= 2)
    one.delete(f"/v1/stores/{store}").raise_for_status()
    times = sorted(at for (at,) in cluster.postgres.sql("SELECT created FROM jobs WHERE store = %s", store))
    assert all(later - earlier >= 2 for earlier, later in pairwise(times))
    assert all(job["state"] == "succeeded" for job in drills()[-2:])


def test_no_acknowledged_event_is_lost_or_doubled_when_a_replica_is_killed(cluster):
    clients, acknowledged, failed = cluster.connect("agent", "privacy", tenant="load"), [], []

    def send(sender):
        for number in range(8):
            body = {"events": [event("loader", f"h{sender}", str(number), f"{sender}/{number}")]}
            try:
                clients[sender % 2].post("/v1/events", json=body).raise_for_status()
            except httpx.TransportError:  # it may have been recorded all the same
                failed.append(body)
                clients[1].post("/v1/events", json=body).raise_for_status()
            acknowledged.append(f"{sender}/{number}")

    with ThreadPoolExecutor(8) as pool:
        senders = [pool.submit(send, sender) for sender in range(8)]
        wait_for(lambda: len(acknowledged) >= 16)
        cluster.replicas[0].kill()
    cluster.replicas[0].start().started()
    assert [each.result() for each in senders] and failed and len(acknowledged) == 64
    stored = clients[0].get("/v1/events", params={"subject": "loader"}).json()["events"]
    assert Counter(each["text"] for each in stored) == Counter(acknowledged)


@pytest.mark.parametrize(
    ("part", "check", "code"),
    [("opa", "policy", "policy_unavailable"), ("vault", "keys", "storage"), ("postgres", "database", "storage")],
)
def test_an_outage_refuses_clearly_deletes_nothing_and_mends_by_itself(cluster, gate, part, check, code):
    one, other = cluster.http
    store, held = new_store(one, subject="marmot-2"), gate()
    job, append = start(one, store), {"events": [event(f"during-{part}", "h", "1", "Hello.")]}
    wait_for(lambda: held.waiting)
    getattr(cluster, part).stop()
    try:
        held.open()
        for http in cluster.http:
            refusals = [
                http.post("/v1/events", json=append),
                http.post("/v1/erasures", json={"subject": "marmot-2"}),
                http.get("/v1/events", params={"subject": "marmot-2"}),
                http.get(f"/v1/stores/{store}/recoverability"),
            ]
            assert {(each.status_code, each.json()["code"]) for each in refusals} == {(503, code)}
            assert all(each.json()["next_step"] for each in refusals)
            assert (http.get("/readyz").json()["checks"][check], http.get("/healthz").status_code) == (code, 200)
    finally:
        getattr(cluster, part).start()
    wait_for(lambda: all(http.get("/readyz").status_code == 200 for http in cluster.http))
    assert len(other.get("/v1/events", params={"subject": "marmot-2"}).json()["events"]) == HISTORIES // 8
    assert one.post("/v1/events", json=append).json()["events"] == 1
    assert (ended(other, job)["state"], status(one, store)) == ("succeeded", "recoverable")
    assert one.post("/v1/erasures", json={"subject": f"during-{part}"}).json()["events"] == 1


def test_the_console_repairs_and_erases_across_replicas_and_shows_what_a_sink_left_incomplete(cluster):
    one, other = cluster.connect("agent", "operator", "privacy", "auditor", tenant="desk")
    said = [event(f"marmot-{name}", "ticket-1", "1", f"My order is QX-{n}7K.") for n, name in enumerate("abc")]
    one.post("/v1/events", json={"events": said}).raise_for_status()
    store = new_store(one, writer="extractive")
    token = one.headers["Authorization"].split()[1]

    with httpx.Client(base_url=one.base_url, follow_redirects=True, trust_env=False, timeout=60) as browser:
        page = Console(None, token, http=browser).open(f"/stores/{store}").press("Repair")
        wait_for(lambda: status(other, store) == "recoverable")
        assert f"{store} recoverable" in page.open(f"/stores/{store}").text
        one.post(f"/v1/stores/{store}/publications", json={"sink": "out"}).raise_for_status()
        wait_for(lambda: cluster.notes.exists() and "QX-27K" in cluster.notes.read_text())
        page.subject("marmot-b").press("Place a hold", reason="case")

        published = cluster.notes.rename(cluster.notes.with_name("away.md"))
        cluster.notes.mkdir()  # The sink can no longer be read.
        page.open("/erasure-lists").upload("Preview the erasure", b"marmot-a\nmarmot-b\n", defer="on")
        browser.base_url = other.base_url
        assert "2 incomplete" in page.press("Erase for good").text and "The sink 'out' did not answer" in page.text
        receipt = page.link("er_")
        assert "incomplete" in page.open(receipt).text and "A sink did not answer" in page.text

        cluster.notes.rmdir()
        published.rename(cluster.notes)
        assert "Sink out purged" in page.open(receipt).text and "incomplete" not in page.text
        page.subject("marmot-b").press("Release the hold").follow("er_")
        assert "has since been finished" in page.text
        assert page.open("/audit").press("Verify now").reply.is_success
    assert re.findall(r"QX-\d+7K", cluster.notes.read_text()) == ["QX-27K"]


def test_a_job_waits_for_temporal_and_appends_do_not(cluster):
    one, other = cluster.http
    store = new_store(one, writer="extractive", subject="marmot-3")
    cluster.temporal.stop()
    try:
        assert other.get("/readyz").json()["checks"]["temporal"] == "unreachable"
        assert other.get("/readyz?exclude=temporal").status_code == 200
        job = start(one, store)
        assert other.post("/v1/events", json={"events": [event("marmot-3", "h", "1", "Hello.")]}).status_code == 200
    finally:
        cluster.temporal.start()
    assert (job["state"], ended(other, job)["state"]) == ("queued", "succeeded")


def test_a_replica_answers_what_it_has_before_it_stops(cluster):
    one, other = cluster.http
    replica, body = cluster.replicas[0], json.dumps({"events": [event("leaver", "h", "1", "Goodbye.")]}).encode()

    def slowly():
        yield body[:10]
        time.sleep(0.5)
        replica.process.terminate()
        wait_for(lambda: not listening(int(replica.url.rpartition(":")[2])))
        yield body[10:]

    reply = one.post("/v1/events", content=slowly(), headers={"content-type": "application/json"})
    assert (reply.status_code, replica.process.wait(30)) == (200, 0)
    assert replica.log(request_id=reply.headers["x-request-id"], route="/v1/events", status=200)
    assert len(other.get("/v1/events", params={"subject": "leaver"}).json()["events"]) == 1
    replica.start().started()


def test_after_all_that_the_ledger_verifies_and_nothing_readable_is_left_about(cluster):
    assert cluster("verify")["ok"] and cluster("doctor")["ok"]
    nodes = cluster.replicas + cluster.workers
    assert not [line for node in nodes for line in node.log(level="error") if line["logger"].startswith("sourcekeep")]
    written = b"".join(path.read_bytes() for path in cluster.folder.rglob("*") if path.is_file())
    assert not re.findall(rb"marmot|ticket-|QX-\d+7K", written)
    assert {path.name for path in cluster.folder.glob("*-[0-9]*/*")} == {"sourcekeep.toml"}
