"""Wire a benchmark to a ledger of its own, in its work folder. The user's ledger is never opened."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from pydantic import ValidationError

from sourcekeep.api.settings import settings
from sourcekeep.api.settings.schema import Defaults, PolicyTable
from sourcekeep.api.settings.wiring import Place, Service, initialise
from sourcekeep.errors import UsageError
from sourcekeep.ledger.base import files
from sourcekeep.ledger.base.validation import describe
from sourcekeep.repair.bench import workfolder
from sourcekeep.repair.bench.design import BenchRequest, Design
from sourcekeep.repair.bench.running import Bench, BenchReport
from sourcekeep.repair.engine.watch import Progress
from sourcekeep.repair.models.specs import BUILT_IN
from sourcekeep.repair.stores.options import StoreOptions
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import Limits

_OWN_SETTINGS = b'[retention.standard]\nsource = "forever"\n'


@dataclass(frozen=True)
class BenchOptions:
    """A benchmark as a user asks for it. An embedder or a limit that is None takes its default."""

    old_model: str
    new_model: str
    old_embedder: str | None
    new_embedder: str | None
    histories: int
    questions: int
    seed: int
    only: Sequence[str]
    max_tokens: int | None
    max_usd: float | None
    max_seconds: float | None


def run(folder: Path, options: BenchOptions, progress: Progress) -> BenchReport:
    """Run a benchmark in this folder, or go on with the one that is there. Its models come from the settings."""
    user_settings = settings.load(Place.from_environment().home)
    models = BUILT_IN | user_settings.models
    design = Design(_with_defaults(options, user_settings.defaults), models)
    with workfolder.open_work(folder, design.conditions()) as work:
        place = _prepare_ledger(folder, user_settings.policy)
        with closing(Service(place)) as service:
            runtime = Runtime(service.ledger, models)
            return Bench(runtime, design, work).run(progress)


def _with_defaults(options: BenchOptions, defaults: Defaults) -> BenchRequest:
    old_embedder = options.old_embedder or defaults.embedder
    return BenchRequest(
        old_model=options.old_model,
        new_model=options.new_model,
        old_embedder=old_embedder,
        new_embedder=options.new_embedder or _another_embedder(old_embedder),
        histories=options.histories,
        questions=options.questions,
        seed=options.seed,
        only=options.only,
        limits=_limits(options, defaults),
    )


def _another_embedder(old: str) -> str:
    """Choose a built-in embedder with the dimensions of the default one. e5 differs the most, but needs an extra."""
    if old != "minilm":
        return "minilm"
    if find_spec("torch") and find_spec("transformers"):
        return "e5-small-v2"
    return "minilm-int8"


def _limits(options: BenchOptions, defaults: Defaults) -> Limits:
    """Return the limits that were given, checked as those of a store are, and the settings' for the rest."""
    try:
        given = StoreOptions(max_tokens=options.max_tokens, max_usd=options.max_usd, max_seconds=options.max_seconds)
    except ValidationError as error:
        raise UsageError(f"The limits are not valid. {describe(error)}.") from None
    usual = Limits(max_tokens=defaults.max_tokens, max_usd=defaults.max_usd, max_seconds=defaults.max_seconds)
    return replace(usual, **given.stored())


def _prepare_ledger(folder: Path, policy: PolicyTable) -> Place:
    """Create the benchmark's ledger, in which nothing expires, unless an earlier run has."""
    place = Place(folder.absolute() / "ledger", folder.absolute() / "keys", policy=policy)
    files.private_folder(place.home)
    files.write_private(place.home / settings.FILE_NAME, _OWN_SETTINGS)
    initialise(place)
    return place
