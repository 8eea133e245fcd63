"""The page on which a migration is planned, for the first time or as a new revision."""

from collections.abc import Mapping

from fastapi import Response
from pydantic import ValidationError

from sourcekeep.amounts import plain_number
from sourcekeep.api.console.responses import redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visit, Visitor
from sourcekeep.api.http.fields import StoreName
from sourcekeep.api.operations import migrations, stores
from sourcekeep.errors import BadSetting, Conflict, NotFound, SourcekeepError, Stopped, UsageError
from sourcekeep.ledger.base.validation import describe
from sourcekeep.repair.migration.plans import PlanRequest
from sourcekeep.repair.migration.summaries import MigrationView
from sourcekeep.repair.migration.thresholds import Thresholds
from sourcekeep.repair.models.specs import EXTRACTIVE

routes = router()

_REFUSALS = (UsageError, NotFound, Conflict, BadSetting, Stopped)  # After one of these, the form is shown again.


@routes.get("/plan-migration")
def plan_page(visit: Visitor) -> Response:
    """Ask for a store, its new models and the thresholds."""
    visit.authorize("migrate")
    return _form_page(visit, filled={})


@routes.get("/migrations/{name}/plan")
def plan_again_page(visit: Visitor, name: StoreName) -> Response:
    """Ask for the same, starting from the migration's last revision."""
    visit.authorize("migrate")
    return _form_page(visit, _fields_of(migrations.show_migration(visit, name)))


@routes.post("/plan-migration")
def plan_migration(visit: Visitor) -> Response:
    """Record the plan and show it. If it is refused, show the form again as it was filled in."""
    visit.authorize("migrate")
    try:
        name = visit.field("name")
        if "again" not in visit.form:
            _require_new_name(visit, name)
        migrations.plan_migration(visit, name, _read_request(visit))
    except _REFUSALS as refusal:
        return _form_page(visit, visit.form, refusal)
    return redirect(f"/migrations/{name}")


def _require_new_name(visit: Visit, name: str) -> None:
    """Planning under a name in use would close that migration, and drop what its runs have built."""
    try:
        migrations.show_migration(visit, name)
    except NotFound:
        return
    raise Conflict(f"There is a migration '{name}' already.", "choose another name, or plan it again from its page")


def _read_request(visit: Visit) -> PlanRequest:
    form = visit.form
    given = {name: form[name].strip() for name in Thresholds.model_fields if name in form}
    try:
        thresholds = Thresholds.model_validate(given)
    except ValidationError as error:
        raise UsageError(f"The thresholds are not valid. {describe(error)}.") from None
    return PlanRequest(
        store=visit.field("store"),
        old_reader=form.get("old_reader"),
        new_reader=form.get("new_reader"),
        new_writer=form.get("new_writer"),
        new_embedder=form.get("new_embedder"),
        new_pipeline=form.get("new_pipeline"),
        thresholds=thresholds,
    )


def _fields_of(migration: MigrationView) -> dict[str, str]:
    """Return the form as it would be filled in to make this plan."""
    fields = {"again": "yes", "name": migration.name, "store": migration.store or ""}
    fields |= _threshold_fields(Thresholds.model_validate(migration.thresholds))
    old, new = migration.old, migration.new
    if migration.judged_on != "retrieval" and old["reader"] and new["reader"]:
        fields["old_reader"] = old["reader"]["name"]
        fields["new_reader"] = new["reader"]["name"]
    if new["embedder"] and (migration.judged_on == "retrieval" or "embedder" in migration.differs):
        fields["new_embedder"] = new["embedder"]["name"]
    if new["writer"] and "writer" in migration.differs:
        is_pipeline = not new["chunking"]["chunk_tokens"]
        fields["new_pipeline" if is_pipeline else "new_writer"] = new["writer"]["name"]
    return fields


def _threshold_fields(thresholds: Thresholds) -> dict[str, str]:
    fields = {}
    for name, value in thresholds.model_dump(exclude_none=True).items():
        fields[name] = plain_number(value) if isinstance(value, float) else str(value)
    return fields


def _form_page(visit: Visit, filled: Mapping[str, str], refusal: SourcekeepError | None = None) -> Response:
    models = visit.runtime.models
    writers = sorted(name for name, spec in models.items() if spec.can_be("writer"))
    return visit.page(
        "migration_plan",
        refusal.http_status if refusal else 200,
        filled=filled,
        refusal=refusal,
        stores=[store.name for store in stores.list_stores(visit) if visit.may("migrate", store=store.name)],
        writers=writers,
        readers=[name for name in writers if name != EXTRACTIVE],
        embedders=sorted(name for name, spec in models.items() if spec.can_be("embedder")),
        pipelines=sorted(visit.runtime.pipelines),
        defaults=_threshold_fields(Thresholds()),
    )
