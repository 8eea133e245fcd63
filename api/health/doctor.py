"""Check the keys, database, backups, clock, policy, models, schedules, sinks and plug-ins, and name each fix.

Each area has one function. It yields warnings, and raises for an error.
"""

import asyncio
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from sourcekeep.api.health import backup_health, budget_health, conditions, readiness, vault_health, watch_health
from sourcekeep.api.health.conditions import StoreCondition
from sourcekeep.api.jobs.temporal import Temporal
from sourcekeep.api.oidc.loading import ProviderLoader
from sourcekeep.api.operations import policies, sinks
from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.api.settings.wiring import Place
from sourcekeep.errors import MissingExtra, PolicyUnavailable, SourcekeepError
from sourcekeep.ledger.admin import key_backups, key_rotation, root_wrapping
from sourcekeep.ledger.base.listing import first_few
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import gate, missing_keys
from sourcekeep.ledger.core.sinks import Unanswered
from sourcekeep.ledger.core.timekeeping import ALLOWED_STEP_SECONDS, ClockDoubted
from sourcekeep.ledger.deletion import applied_policy, key_backup_file, key_copies, retention
from sourcekeep.ledger.histories import segments, version_sums
from sourcekeep.ledger.importers import registry as importers
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.policy.omissions import find_omissions
from sourcekeep.repair.connectors import registry as connectors
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.stores import recipes, stores
from sourcekeep.repair.upkeep import health_records

_GROUP_AND_OTHERS = 0o077
_MODULES_BY_BACKEND = {
    "transformers": ("torch", "transformers", "llguidance"),
    "vllm": ("vllm",),
}


@dataclass(frozen=True)
class Check:
    """One finding about an area, such as `keys`. An area may have several warnings."""

    name: str
    status: Literal["ok", "warning", "error"]
    message: str = ""
    fix: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    """All the findings. `ok` is false if any is an error, whereas warnings do not count."""

    ok: bool
    checks: list[Check]


class _Warning(NamedTuple):
    message: str
    fix: str | None = None
    status: Literal["ok", "warning", "error"] = "warning"  # "ok" for a remark that calls for nothing


_AreaCheck = Callable[[Call], Iterable[_Warning]]


@operation("doctor", reports_faults=True)
def diagnose(call: Permitted) -> Diagnosis:
    """Run every check, and name the fix for each fault."""
    areas: dict[str, _AreaCheck] = {
        "keys": _check_keys,
        "database": _check_database,
        "backups": _check_backups,
        "rehearsal": _check_rehearsal,
        "clock": _check_clock,
        "policy": _check_policy,
        "models": _check_models,
        "budget": _check_budget,
        "schedules": _check_schedules,
        "sinks": _check_sinks,
        "plugins": _check_plugins,
    }
    if call.service.settings.watch:
        areas["watch"] = _check_watches
    if call.service.settings.vault:
        areas["vault"] = _check_vault
    if call.service.settings.temporal:
        areas["temporal"] = _check_temporal
    if call.service.settings.oidc:
        areas["sign-in"] = _check_sign_in

    checks: list[Check] = []
    for area, check_area in areas.items():
        try:
            checks += _findings(area, check_area(call))
        except SourcekeepError as error:
            # One fault, such as a lost key, fails many areas.
            already_told = any(check.message == error.message for check in checks)
            if not already_told:
                checks.append(_error(area, error))
    has_error = any(check.status == "error" for check in checks)
    return Diagnosis(ok=not has_error, checks=checks)


def without_policy(error: PolicyUnavailable) -> Diagnosis:
    """Return the diagnosis of a ledger whose policy gives no answer, and so lets nothing else be checked."""
    return Diagnosis(ok=False, checks=[_error("policy", error)])


def _findings(area: str, warnings: Iterable[_Warning]) -> list[Check]:
    checks = [Check(area, warning.status, message=warning.message, fix=warning.fix) for warning in warnings]
    return checks or [Check(area, "ok")]


def _error(area: str, error: SourcekeepError) -> Check:
    return Check(area, "error", message=error.message, fix=error.next_step)


def _check_keys(call: Call) -> Iterator[_Warning]:
    ledger = call.ledger
    keystore = ledger.keystore
    ledger.check_keys()
    yield _Warning(f"The root key is {root_wrapping.describe(keystore)}.", status="ok")
    if isinstance(keystore, KeyFile):
        yield from _check_key_folder(keystore.folder, call.service.place)
        for path in keystore.root_file.leftovers():
            yield _Warning(
                f"A command that was killed left a copy of the root key in {path}.", "sourcekeep keys rotate"
            )
    for path in key_copies.set_aside(ledger):
        yield _Warning(
            f"No erasure is complete while the damaged copy {path} exists.", "delete it, once `verify` passes"
        )
    with ledger.unchecked() as tx:
        if tx.key_set.revision > keystore.mark(key_backup_file.KEY_REVISION_MARK):
            yield _Warning("No key backup has the keys of the last rotation.", "sourcekeep keys backup FILE")
        if key_rotation.is_unfinished(tx):
            yield _Warning("A rotation of the keys is unfinished.", "sourcekeep keys rotate")
        missing_keys.require_newest(tx)
        if key_copies.BACKUP in key_copies.awaited(tx):
            advice = key_copies.advice(ledger, key_copies.BACKUP)
            yield _Warning(f"A deletion is incomplete. {advice}")
        not_backed_up = key_backups.segments_not_backed_up(tx)
    if not_backed_up:
        yield _Warning(f"{not_backed_up:,} segments are newer than the last key backup.", "sourcekeep keys backup FILE")


def _check_key_folder(folder: Path, place: Place) -> Iterator[_Warning]:
    paths = [folder, *folder.iterdir()]
    if any(path.stat().st_mode & _GROUP_AND_OTHERS for path in paths):
        yield _Warning("Other users can read the keys.", f"chmod -R go-rwx {folder}")
    if place.home.resolve() in place.keys.resolve().parents:
        yield _Warning(
            "The keys are inside the ledger's folder, so a copy of it would undo erasures.", "move SOURCEKEEP_KEYS"
        )


def _check_database(call: Call) -> list[_Warning]:
    readiness.require_room(call.ledger)
    readiness.require_responsive_writer(call.ledger)
    with call.ledger.read() as tx:
        version_sums.require_whole(tx, call.tenant)
    call.ledger.update_journals()
    return []  # Whatever is wrong with it is an error.


def _check_backups(call: Call) -> list[_Warning]:
    return [_Warning(*remark) for remark in backup_health.describe_backups(call.service)]


def _check_rehearsal(call: Call) -> list[_Warning]:
    return [_Warning(*backup_health.describe_rehearsal(call.service))]


def _check_clock(call: Call) -> Iterator[_Warning]:
    with call.ledger.unchecked() as tx:
        run = health_records.latest_dated_run(tx)
    if tx.clock.doubted:
        doubt = ClockDoubted(tx.clock.jump)
        yield _Warning(doubt.message, doubt.next_step)
    if run and run.finished > tx.now + ALLOWED_STEP_SECONDS:
        yield _Warning(f"A {run.kind} is dated {iso_second(run.finished)}, so it proves nothing.", "drill again")


def _check_policy(call: Call) -> Iterator[_Warning]:
    with call.ledger.read() as tx:
        applied = applied_policy.applied_files(tx)
    for omission in find_omissions(applied):
        yield _Warning(omission.message, omission.fix)

    folder = policies.check_policy(call)
    if folder.problems:
        problems = "; ".join(folder.problems)
        yield _Warning(f"The policy folder cannot be applied: {problems}", "sourcekeep policy check")
    elif folder.pending:
        yield _Warning("The policy folder differs from the policy in force.", "sourcekeep policy apply")

    with call.ledger.read() as tx:
        tenant_segments = segments.in_scope(tx, call.tenant)
        move = retention.plan_move(tx, tenant_segments, call.ledger.policy(tx))
    if move.shortened or move.extended:
        yield _Warning("Stored deadlines differ from what the settings now give.", "sourcekeep policy apply")


def _check_models(call: Call) -> Iterator[_Warning]:
    with call.ledger.read() as tx:
        tenant_stores = stores.list_stores(call.runtime, tx, call.tenant)
    for store in tenant_stores:
        store.check_price()
        recipes.recipe(store)  # This raises if a pipeline's code cannot be found.
        for spec in filter(None, [*store.makers, store.item_embedder, store.reader]):
            if not spec.remote and not _is_backend_installed(spec):
                raise MissingExtra(f"The model '{spec.name}' of {store.name}", spec.backend)
            if spec.api_key_env and spec.api_key_env not in os.environ:
                yield _Warning(f"The model '{spec.name}' has no API key.", f"set the variable {spec.api_key_env}")


def _is_backend_installed(spec: ModelSpec) -> bool:
    modules = _MODULES_BY_BACKEND.get(spec.backend, ())
    return all(find_spec(module) for module in modules)


def _check_budget(call: Call) -> list[_Warning]:
    return [_Warning(*remark) for remark in budget_health.describe(call.service)]


def _check_schedules(call: Call) -> Iterator[_Warning]:
    current = conditions.observe(call)
    if current.sweep_overdue_seconds:
        yield _Warning(
            "Expired data is unreadable, but its keys have not been destroyed.",
            "sourcekeep sweep, or keep 'sourcekeep serve' running",
        )
    if current.overdue_requests:
        overdue = first_few(current.overdue_requests)
        yield _Warning(f"An erasure request is past its due date: {overdue}.", "sourcekeep erasure-request list")
    for store in current.stores:
        verdict = store.verdict
        if store.drill_overdue:
            yield _Warning(f"{verdict.store} has missed its scheduled drills.", "keep 'sourcekeep serve' running")
        if store.expiring:
            yield _Warning(f"Source of {verdict.store} expires at {verdict.valid_until}.")
        if verdict.behind_since:
            yield _how_far_behind(store)


def _how_far_behind(store: StoreCondition) -> _Warning:
    verdict = store.verdict
    message = f"{verdict.store} is behind by {verdict.live.stale:,} events, since {verdict.behind_since}."
    if not store.refresh_overdue:
        return _Warning(message, status="ok")
    fix = f"keep 'sourcekeep serve' running; if it is: sourcekeep recoverable {verdict.store}"
    return _Warning(f"{message} Its refreshes are not keeping up.", fix)


def _check_sinks(call: Call) -> Iterator[_Warning]:
    for sink in sinks.list_sinks(call):
        if sink.purge_due and sink.fault:
            raise Unanswered(f"Deleted data may remain in a sink. {sink.fault}", "mend it, then: sourcekeep sweep")
        if sink.behind:
            publish = f"sourcekeep store publish {sink.store} --sink {sink.name}"
            yield _Warning(f"The sink '{sink.name}' is behind.", publish)


def _check_watches(call: Call) -> Iterator[_Warning]:
    for finding in watch_health.check(call.service, call.tenant):
        yield _Warning(*finding)


def _check_plugins(call: Call) -> Iterator[_Warning]:
    for failure in (*importers.failed_plugins(), *connectors.failed_plugins()):
        yield _Warning(str(failure), f"mend or uninstall {failure.package}")


def _check_vault(call: Call) -> Iterator[_Warning]:
    place = call.ledger.config.vault
    if place is None:
        return
    for message, fix in vault_health.check(place, call.ledger.id):
        yield _Warning(message, fix)


def _check_temporal(call: Call) -> Iterator[_Warning]:
    settings = call.service.settings.temporal
    if settings is None:
        return
    temporal = Temporal(settings, call.ledger.id)
    if not asyncio.run(temporal.has_workers()):
        yield _Warning("No worker has asked Temporal for a job lately, so jobs stay queued.", "sourcekeep worker")


def _check_sign_in(call: Call) -> Iterator[_Warning]:
    provider = ProviderLoader(call.service).current()
    if provider is None:
        return
    known_roles = gate.policy_in_force(call.ledger).token_roles()
    mapped_roles = {role for mapping in provider.mappings for role in mapping.roles}
    for role in sorted(mapped_roles.difference(known_roles)):
        yield _Warning(f"[[oidc.roles]] names '{role}', which nobody can be given.", f"use {', '.join(known_roles)}")
    asyncio.run(provider.probe())
