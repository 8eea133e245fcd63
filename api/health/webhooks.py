"""Tell webhooks of changed conditions, signed as Standard Webhooks specifies.

A webhook is told whenever a condition differs from what it last acknowledged. So a delivery that fails is tried again
at the next look, also after a restart.
"""

import logging
import os
from base64 import b64decode
from collections.abc import Iterator
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, NamedTuple, TypedDict

import httpx2 as httpx
import standardwebhooks

from sourcekeep.api.health import watch_health
from sourcekeep.api.health.conditions import Conditions, StoreCondition
from sourcekeep.api.settings.schema import Webhook
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.names import LOOPBACK
from sourcekeep.repair.upkeep import alert_rows
from sourcekeep.repair.upkeep.alert_rows import Acknowledged

log = logging.getLogger("sourcekeep")
_SECRET_PREFIX = "whsec_"
_TIMEOUT_SECONDS = 10
_ALL_IS_WELL: dict[str, Any] = {}


class Alert(NamedTuple):
    """One condition, as a webhook is told of it."""

    type: str
    about: dict[str, str]  # the store's name and id, or nothing for the whole tenant
    state: dict[str, Any]  # empty when all is well


class _Message(TypedDict):
    type: str
    timestamp: str
    data: dict[str, Any]


def notify(service: Service, tenant: str, conditions: Conditions) -> None:
    """Tell each webhook of the conditions that changed. One that fails is told no more until the next call."""
    for webhook in service.settings.webhooks:
        for alert in current_alerts(conditions):
            if not _bring_up_to_date(service.ledger, webhook, tenant, alert):
                break


def signing_key(webhook: Webhook) -> bytes:
    """Return the key in a webhook's variable, or raise BadSetting. It is base64, with or without `whsec_` before it."""
    variable = webhook.secret_env
    encoded = os.environ.get(variable, "").strip().removeprefix(_SECRET_PREFIX).rstrip("=")
    if not encoded:
        raise BadSetting(f"A webhook's secret is missing: the variable {variable} does not hold one.", "set it")
    padding = "=" * (-len(encoded) % 4)
    try:
        # The standard's libraries differ on text that is not base64: some refuse it, and some skip parts of it.
        return b64decode(encoded + padding, validate=True)
    except ValueError:
        raise BadSetting(
            f"The webhook's secret in {variable} is not base64, so a Standard Webhooks library could not verify it.",
            f'to keep that text as the key: {variable}=whsec_$(printf %s "${variable}" | base64 -w0)',
        ) from None


def current_alerts(conditions: Conditions) -> Iterator[Alert]:
    """Yield an alert of every type, for the tenant and then for each store, whether or not all is well."""
    for alert_type, state in _tenant_states(conditions).items():
        yield Alert(alert_type, about={}, state=state)
    for store in conditions.stores:
        about = {"store": store.name, "store_id": store.id}
        for alert_type, state in _store_states(store).items():
            yield Alert(alert_type, about=about, state=state)


def _tenant_states(conditions: Conditions) -> dict[str, dict[str, Any]]:
    states = dict.fromkeys(["sweep.overdue", "sink.unpurged", "erasure.requested", "backup.failed"], _ALL_IS_WELL)
    states |= dict.fromkeys(["erasure.overdue", "backup.overdue", "rehearsal.failed", "budget.exhausted"], _ALL_IS_WELL)
    if conditions.sweep_overdue_seconds:
        states["sweep.overdue"] = {"overdue": True}
    states["watch.failed"] = watch_health.alert_state(conditions.watches)
    if conditions.unpurged_sinks:
        states["sink.unpurged"] = {"sinks": conditions.unpurged_sinks}
    if conditions.failed_backups:
        states["backup.failed"] = {"backups": conditions.failed_backups}
    if conditions.overdue_backups:
        states["backup.overdue"] = {"backups": conditions.overdue_backups}
    if conditions.rehearsal_failed:
        states["rehearsal.failed"] = {"failed": True}
    if conditions.budget_exhausted_until:
        states["budget.exhausted"] = {"until": conditions.budget_exhausted_until}
    requests = conditions.open_requests
    if requests:
        states["erasure.requested"] = {"open": len(requests), "newest": requests[-1]}
    overdue = conditions.overdue_requests
    if overdue:
        states["erasure.overdue"] = {"overdue": len(overdue), "oldest": overdue[0]}
    return states


def _store_states(store: StoreCondition) -> dict[str, dict[str, Any]]:
    verdict = store.verdict
    drill = verdict.last_drill
    states = dict.fromkeys(["verdict.changed", "drill.failed", "drill.overdue", "source.expiring"], _ALL_IS_WELL)
    verdict_codes = sorted(reason.code for reason in verdict.reasons)
    causes = sorted({reason.cause for reason in verdict.reasons if reason.cause})
    states["verdict.changed"] = {"status": verdict.status, "reasons": verdict_codes, "causes": causes}
    if drill and store.drill_failed:
        drill_codes = [reason.code for reason in drill.reasons]
        states["drill.failed"] = {"at": drill.at, "reasons": drill_codes}
    if store.drill_overdue:
        states["drill.overdue"] = {"last_drill": drill and drill.at}
    if verdict.valid_until and store.expiring:
        day, _, _ = verdict.valid_until.partition("T")
        states["source.expiring"] = {"day": day}
    return states


def _bring_up_to_date(ledger: Ledger, webhook: Webhook, tenant: str, alert: Alert) -> bool:
    """Tell a webhook of an alert if its state has changed. Return False if the delivery failed."""
    alert_id = _hash([webhook.url, tenant, alert.type, alert.about.get("store_id")])[:32]
    with ledger.unchecked() as tx:
        last = alert_rows.last_acknowledged(tx, alert_id)
        now = tx.now
    if alert.state == last.state:
        return True

    if alert.state:  # A return to health is only recorded.
        # A second try has the same id, so that the receiver can drop a duplicate.
        message_id = "msg_" + _hash([alert_id, last.changes, alert.state])[:24]
        data = {"tenant": tenant, **alert.about, **alert.state, "previous": last.state or None}
        message = _Message(type=alert.type, timestamp=iso_second(now), data=data)
        if not _deliver(webhook, message_id, message):
            return False
    alert_rows.save(ledger, alert_id, Acknowledged(changes=last.changes + 1, state=alert.state))
    return True


def _deliver(webhook: Webhook, message_id: str, message: _Message) -> bool:
    """Post a signed message, and return whether the webhook acknowledged it."""
    body = canonical(message)
    headers = _signed_headers(webhook, message_id, body)
    host = httpx.URL(webhook.url).host
    may_use_proxy = host not in LOOPBACK
    try:
        reply = httpx.post(
            webhook.url, content=body, headers=headers, timeout=_TIMEOUT_SECONDS, trust_env=may_use_proxy
        )
        reply.raise_for_status()
    except httpx.HTTPError as error:
        cause = type(error).__name__
        log.warning("The webhook at %s was not told of %s (%s), and will be tried again.", host, message["type"], cause)
        return False
    return True


def _signed_headers(webhook: Webhook, message_id: str, body: bytes) -> dict[str, str]:
    sent = datetime.now(UTC)  # The receiver compares it with its own clock, so it is not the ledger's time.
    signer = standardwebhooks.Webhook(signing_key(webhook))
    return {
        "content-type": "application/json",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(sent.timestamp())),
        "webhook-signature": signer.sign(message_id, sent, body.decode()),
    }


def _hash(parts: list[object]) -> str:
    return sha256(canonical(parts)).hexdigest()
