"""Wire a benchmark to a ledger of its own, in its work folder. The user's ledger is never opened."""

from contextlib import closing
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sourcekeep.api.settings import settings
from sourcekeep.api.settings.wiring import Place, Service, initialise
from sourcekeep.errors import UsageError
from sourcekeep.ledger.base import files
from sourcekeep.ledger.base.validation import describe
from sourcekeep.repair.bench import workfolder
from sourcekeep.repair.bench.design import BenchRequest, Design
from sourcekeep.repair.bench.running import Bench, BenchReport
from sourcekeep.repair.engine.building import Progress
from sourcekeep.repair.models.specs import BUILT_IN
from sourcekeep.repair.stores.options import StoreOptions
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import Limits

_OWN_SETTINGS = b'[retention.standard]\nsource = "forever"\n'


def run(folder: Path, progress: Progress, *, limits: dict[str, Any], **asked: Any) -> BenchReport:
    """`asked` has the fields of a BenchRequest. An embedder or a limit that is None takes its default."""
    configured = settings.load(Place.from_environment().home)
    models, old = BUILT_IN | configured.models, asked["old_embedder"] or configured.defaults.embedder
    asked |= {"old_embedder": old, "new_embedder": asked["new_embedder"] or _other_embedder(old)}
    design = Design(BenchRequest(**asked, limits=_limits(limits, configured.defaults)), models)
    with workfolder.open_work(folder, design.conditions()) as work:
        place = Place(folder.absolute() / "ledger", folder.absolute() / "keys")
        files.private_folder(place.home)
        files.write_private(place.home / settings.FILE_NAME, _OWN_SETTINGS)
        initialise(place)
        with closing(Service(place)) as service:
            return Bench(Runtime(service.ledger, models), design, work).run(progress)


def _other_embedder(old: str) -> str:
    """A built-in one of the same dimension as the default. e5 differs the most, but needs an extra."""
    if old != "minilm":
        return "minilm"
    return "e5-small-v2" if find_spec("torch") and find_spec("transformers") else "minilm-int8"


def _limits(given: dict[str, Any], defaults: settings.Defaults) -> Limits:
    usual = Limits(defaults.max_tokens, defaults.max_usd, defaults.max_seconds)
    try:
        return replace(usual, **StoreOptions(**given).stored())
    except ValidationError as error:
        raise UsageError(f"The limits are not valid. {describe(error)}.") from None
