"""Check the keys, policy, database, models, schedules and sinks, and name each fix."""

import asyncio
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Literal

from sqlmodel import col

from sourcekeep.api.health import conditions, readiness
from sourcekeep.api.jobs.temporal import Temporal
from sourcekeep.api.operations import policies, sinks
from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.errors import MissingExtra, PolicyUnavailable, SourcekeepError
from sourcekeep.ledger.admin import key_backups
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded, missing_keys
from sourcekeep.ledger.core.sinks import Unanswered
from sourcekeep.ledger.core.timekeeping import STEP, ClockDoubted
from sourcekeep.ledger.db.tables import Run
from sourcekeep.ledger.deletion import key_copies, retention
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.importers.registry import failed_plugins
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.policy.omissions import find_omissions
from sourcekeep.repair.stores import stores

_MODULES = {"transformers": ("torch", "transformers", "llguidance"), "vllm": ("vllm",)}

Warnings = Iterator[tuple[str, str | None]]


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "error"]
    message: str = ""
    fix: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    ok: bool  # warnings do not count
    checks: list[Check]


@operation("doctor", reports_faults=True)
def diagnose(call: Permitted) -> Diagnosis:
    """Run every check, and name the fix for each fault."""
    areas: dict[str, Callable[[Call], Warnings]] = {
        "keys": _keys,
        "database": _database,
        "clock": _clock,
        "policy": _policy,
        "models": _models,
        "schedules": _schedules,
        "sinks": _sinks,
        "plugins": _plugins,
        **({"temporal": _temporal} if call.service.settings.temporal else {}),
    }
    checks: list[Check] = []
    for name, check in areas.items():
        try:
            checks += [Check(name, "warning", *warning) for warning in check(call)] or [Check(name, "ok")]
        except SourcekeepError as error:
            if all(error.message != earlier.message for earlier in checks):
                checks.append(Check(name, "error", error.message, error.next_step))
    return Diagnosis(all(check.status != "error" for check in checks), checks)


def without_policy(error: PolicyUnavailable) -> Diagnosis:
    """Return the diagnosis of a ledger whose policy gives no answer, and so lets nothing else be checked."""
    return Diagnosis(ok=False, checks=[Check("policy", "error", error.message, error.next_step)])


def _keys(call: Call) -> Warnings:
    keystore, place = call.ledger.keystore, call.service.place
    Keyring.load(keystore)
    folder = keystore.folder if isinstance(keystore, KeyFile) else None
    if folder and any(path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())):
        yield "Other users can read the keys.", f"chmod -R go-rwx {folder}"
    if folder and place.home.resolve() in place.keys.resolve().parents:
        yield "The keys are inside the ledger's folder, so a copy of it would undo erasures.", "move SOURCEKEEP_KEYS"
    for path in key_copies.set_aside(call.ledger):
        yield f"No erasure is complete while the damaged copy {path} exists.", "delete it, once `verify` passes"
    if keystore.rotating():
        yield "A rotation of the root key is unfinished.", "sourcekeep keys rotate"
    with call.ledger.unchecked() as tx:
        missing_keys.require_newest(tx)
        if key_copies.BACKUP in key_copies.awaited(tx):
            yield f"A deletion is incomplete. {key_copies.advice(call.ledger, key_copies.BACKUP)}", None
        if count := key_backups.segments_not_backed_up(tx):
            yield f"{count:,} segments are newer than the last key backup.", "sourcekeep keys backup FILE"


def _database(call: Call) -> Warnings:
    readiness.require_room(call.ledger)
    readiness.require_responsive_writer(call.ledger)
    with call.ledger.read() as tx:
        segments.require_whole(tx, call.tenant)
    call.ledger.update_journals()
    yield from ()


def _clock(call: Call) -> Warnings:
    with call.ledger.unchecked() as tx:
        last_run = guarded.first(tx, Run, order=col(Run.finished).desc())
    if tx.clock.doubted:
        doubt = ClockDoubted(tx.clock.jump)
        yield doubt.message, doubt.next_step
    if last_run and last_run.finished > tx.now + STEP:
        yield f"A {last_run.kind} is dated {iso_second(last_run.finished)}, so it proves nothing.", "drill again"


def _policy(call: Call) -> Warnings:
    with call.ledger.read() as tx:
        applied = retention.applied_files(tx)
    for omission in find_omissions(applied):
        yield omission.message, omission.fix
    check = policies.check_policy(call)
    if check.problems:
        yield f"The policy folder cannot be applied: {'; '.join(check.problems)}", "sourcekeep policy check"
    elif check.pending:
        yield "The policy folder differs from the policy in force.", "sourcekeep policy apply"
    with call.ledger.read() as tx:
        move = retention.plan_move(tx, segments.in_scope(tx, call.tenant), call.ledger.policy(tx))
    if move.shortened or move.extended:
        yield "Stored deadlines differ from what the settings now give.", "sourcekeep policy apply"


def _models(call: Call) -> Warnings:
    with call.ledger.read() as tx:
        found = stores.of_tenant(call.runtime, tx, call.tenant)
    for store in found:
        store.check_price()
        for spec in filter(None, [store.spec, store.reader]):
            if not spec.remote and not all(map(find_spec, _MODULES.get(spec.backend, ()))):
                raise MissingExtra(f"The model '{spec.name}' of {store.name}", spec.backend)
            if spec.api_key_env and spec.api_key_env not in os.environ:
                yield f"The model '{spec.name}' has no API key.", f"set the variable {spec.api_key_env}"


def _schedules(call: Call) -> Warnings:
    seen = conditions.observe(call)
    if seen.sweep_overdue_seconds:
        yield (
            "Expired data is unreadable, but its keys have not been destroyed.",
            "sourcekeep sweep, or keep 'sourcekeep serve' running",
        )
    for store in seen.stores:
        if store.drill_overdue:
            yield f"{store.verdict.store} has missed its scheduled drills.", "keep 'sourcekeep serve' running"
        if store.expiring:
            yield f"Source of {store.verdict.store} expires at {store.verdict.valid_until}.", None


def _temporal(call: Call) -> Warnings:
    settings = call.service.settings.temporal
    if settings and not asyncio.run(Temporal(settings, call.ledger.id).has_workers()):
        yield "No worker has asked Temporal for a job lately, so jobs stay queued.", "sourcekeep worker"


def _sinks(call: Call) -> Warnings:
    for sink in sinks.list_sinks(call):
        if sink.purge_due and sink.fault:
            raise Unanswered(f"Deleted data may remain in a sink. {sink.fault}", "mend it, then: sourcekeep sweep")
        if sink.behind:
            yield f"The sink '{sink.name}' is behind.", f"sourcekeep store publish {sink.store} --sink {sink.name}"


def _plugins(call: Call) -> Warnings:
    for failure in failed_plugins():
        yield str(failure), f"mend or uninstall {failure.package}"
