"""Tell webhooks of changed conditions, signed as Standard Webhooks specifies.

A webhook is told whenever a condition differs from what it last acknowledged. So a delivery that fails is
tried again at the next look, also after a restart.
"""

import hmac
import logging
import os
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import httpx2 as httpx

from sourcekeep.api.health.conditions import Conditions
from sourcekeep.api.settings.settings import Webhook
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Alert
from sourcekeep.names import LOOPBACK

log = logging.getLogger("sourcekeep")


def secret_of(webhook: Webhook) -> bytes:
    secret = os.environ.get(webhook.secret_env, "")
    try:
        key = (
            b64decode(secret.removeprefix("whsec_"), validate=True) if secret.startswith("whsec_") else secret.encode()
        )
    except ValueError:
        key = b""
    if not key:
        raise BadSetting(
            f"A webhook's secret is missing: the variable {webhook.secret_env} does not hold one.", "set it"
        )
    return key


def notify(service: Service, tenant: str, seen: Conditions) -> None:
    for webhook in service.settings.webhooks:
        for kind, about, state in _states(seen):
            key = sha256(canonical([webhook.url, tenant, kind, about.get("store_id")])).hexdigest()[:32]
            with service.ledger.unchecked() as tx:
                last = queries.first(tx.db, Alert, Alert.id == key) or Alert(id=key, state={"sent": 0, "was": {}})
            if state == last.state["was"]:
                continue
            data = {"tenant": tenant, **about, **state, "previous": last.state["was"] or None}
            message_id = "msg_" + sha256(canonical([key, last.state["sent"], state])).hexdigest()[:24]
            if state and not _deliver(
                webhook, message_id, {"type": kind, "timestamp": iso_second(tx.now), "data": data}
            ):
                break
            with service.ledger.unchecked(write=True) as tx:
                queries.save(tx.db, Alert(id=key, state={"sent": last.state["sent"] + 1, "was": state}))


def _states(seen: Conditions) -> Iterator[tuple[str, dict[str, str], dict[str, Any]]]:
    """Each condition's type, what it is about, and its state, which is empty when all is well."""
    yield "sweep.overdue", {}, {"overdue": True} if seen.sweep_overdue_seconds else {}
    yield "sink.unpurged", {}, {"sinks": seen.unpurged_sinks} if seen.unpurged_sinks else {}
    waiting = seen.open_requests
    yield "erasure.requested", {}, {"open": len(waiting), "newest": waiting[-1]} if waiting else {}
    for store in seen.stores:
        about, verdict = {"store": store.name, "store_id": store.id}, store.verdict
        yield (
            "verdict.changed",
            about,
            {"status": verdict.status, "reasons": sorted(reason.code for reason in verdict.reasons)},
        )
        drill = verdict.last_drill
        yield (
            "drill.failed",
            about,
            {"at": drill.at, "reasons": [r.code for r in drill.reasons]} if drill and store.drill_failed else {},
        )
        yield "drill.overdue", about, {"last_drill": drill and drill.at} if store.drill_overdue else {}
        yield (
            "source.expiring",
            about,
            {"day": verdict.valid_until[:10]} if verdict.valid_until and store.expiring else {},
        )


def _deliver(webhook: Webhook, message_id: str, payload: dict[str, Any]) -> bool:
    body, timestamp = canonical(payload), str(int(time.time()))
    signature = hmac.digest(secret_of(webhook), f"{message_id}.{timestamp}.".encode() + body, "sha256")
    headers = {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": timestamp,
        "webhook-signature": f"v1,{b64encode(signature).decode()}",
    }
    host = httpx.URL(webhook.url).host
    try:
        httpx.post(
            webhook.url,
            content=body,
            headers=headers,
            timeout=10,
            trust_env=host not in LOOPBACK,
        ).raise_for_status()
    except httpx.HTTPError as error:
        log.warning(
            "The webhook at %s was not told of %s (%s), and will be tried again.",
            host,
            payload["type"],
            type(error).__name__,
        )
        return False
    return True
