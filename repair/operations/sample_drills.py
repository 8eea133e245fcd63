"""Drill a sample of a scratch ledger's stores, to show that what was restored can rebuild memory.

A drill here may call the store's models, and nothing else. So an adopted store is rebuilt but not read, and a store
with a pipeline is left out.
"""

import random
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.core import gate, guarded
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.db.tables import StoreRow
from sourcekeep.policy.decisions import Topic, owner
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.models.allowances import OVER_BUDGET
from sourcekeep.repair.operations import drills
from sourcekeep.repair.stores import stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Reason, Spend

MOST_STORES = 10

_PIPELINE = Reason("pipeline", "A drill would run its pipeline, which could reach outside scratch.")
_NO_JOURNAL = Reason(
    "no_journal",
    "It has a remote model, and no journal says what was erased since the key backup.",
    "if nothing was, add --without-journal",
)
_ERASED_MEANWHILE = Reason("erased_meanwhile", "An erasure began in its tenant during the rehearsal.")
_PROVES_NOTHING = {"cancelled", OVER_BUDGET}  # A drill that stops for one of these has not failed.


@dataclass(frozen=True)
class SampleDrill:
    """What came of one store."""

    tenant: str
    store: str  # its public name, which is never a person's
    outcome: Literal["passed", "failed", "skipped"]
    reasons: list[Reason] = field(default_factory=list)
    spent: Spend = field(default_factory=Spend)


@dataclass(frozen=True)
class Terms:
    """How much is drilled, and what stops it."""

    histories: int  # of each store
    remote_models: bool  # whether text may be sent to them
    erased_meanwhile: Callable[[str], bool]  # Says whether the real ledger has erased more in a tenant since.
    cancel: threading.Event


def drill_some(runtime: Runtime, caller: Caller, terms: Terms) -> list[SampleDrill]:
    """Drill up to MOST_STORES random stores, of any tenant. As many of those that are left out are listed too."""
    with runtime.ledger.read() as tx:
        rows = guarded.rows(tx, StoreRow)
    random.shuffle(rows)

    drilled: list[SampleDrill] = []
    skipped: list[SampleDrill] = []
    for row in rows:
        if len(drilled) == MOST_STORES:
            break
        result = _try_store(stores.from_row(runtime, row), caller, terms)
        if result.outcome != "skipped":
            drilled.append(result)
        elif len(skipped) < MOST_STORES:
            skipped.append(result)
    return sorted(drilled + skipped, key=lambda result: (result.tenant, result.store))


def _try_store(store: Store, caller: Caller, terms: Terms) -> SampleDrill:
    tenant = store.row.tenant
    name = store.row.public_name
    try:
        obstacle = _obstacle(store, terms)
        if obstacle:
            return SampleDrill(tenant, name, "skipped", [obstacle])
        in_tenant = Caller(owner(tenant, caller.principal.id), tenant, caller.purpose)
        permit = gate.authorize(store.runtime.ledger, in_tenant, "drill", Topic(store=store.name))
        watch = Watch(cancel=_Cancel(terms, tenant))
        report = drills.drill(store.runtime, permit, store.name, terms.histories, watch)
    except SourcekeepError as error:
        return SampleDrill(tenant, name, "failed", [Reason(error.code, error.message, error.next_step)])

    if report.passed:
        return SampleDrill(tenant, name, "passed", spent=report.spent)
    if terms.erased_meanwhile(tenant):
        return SampleDrill(tenant, name, "skipped", [_ERASED_MEANWHILE], report.spent)
    was_stopped = any(reason.code in _PROVES_NOTHING for reason in report.reasons)
    if was_stopped or not report.evidence.retained:
        return SampleDrill(tenant, name, "skipped", report.reasons, report.spent)
    return SampleDrill(tenant, name, "failed", report.reasons, report.spent)


def _obstacle(store: Store, terms: Terms) -> Reason | None:
    """Return why the store may not be drilled, if there is a reason."""
    if store.options.pipeline:
        return _PIPELINE
    if not terms.remote_models and any(spec.remote for spec, _ in store.models()):
        return _NO_JOURNAL
    if terms.erased_meanwhile(store.row.tenant):
        return _ERASED_MEANWHILE
    return None


class _Cancel(threading.Event):
    """Stops a drill when its caller says so, or once the scratch ledger lacks an erasure. Each model call asks it."""

    def __init__(self, terms: Terms, tenant: str):
        super().__init__()
        self._terms = terms
        self._tenant = tenant

    def is_set(self) -> bool:
        return self._terms.cancel.is_set() or self._terms.erased_meanwhile(self._tenant)
