"""Say which readers are tried on which memories, what is compared with what, and with which models. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sourcekeep.errors import UsageError
from sourcekeep.repair.bench import generator
from sourcekeep.repair.builders.kg_schema import default_schema
from sourcekeep.repair.models import catalogue
from sourcekeep.repair.models.prompt_files import prompt_file
from sourcekeep.repair.models.specs import EXTRACTIVE, ModelSpec, Use
from sourcekeep.repair.quality import measures
from sourcekeep.repair.recall import answering, ranking
from sourcekeep.repair.stores import recipes
from sourcekeep.results import Limits

# A memory is a store, named for its format and the side that built it (such as "notes-old"), or one of these four.
NONE = "none"  # The reader is shown nothing.
RAW = "raw"  # It is shown the whole history.
MIXED = "index-mixed"  # an index whose embedder was changed halfway, with no rebuild
REWRITTEN = "notes-rewritten"  # the old notes, reworded by the new model without their source

_LARGEST_EXACT_INTEGER = 2**53 - 1  # in JSON


class Cell(NamedTuple):
    """One reader, "old" or "new", on one memory."""

    reader: str
    memory: str


class Contrast(NamedTuple):
    """The score of one cell, less that of another."""

    name: str
    of: Cell
    against: Cell


def _both_directions(memory_format: str) -> list[Contrast]:
    """Compare each reader on the other side's store with the same reader on its own."""
    old_store = f"{memory_format}-old"
    new_store = f"{memory_format}-new"
    return [
        Contrast("forward", of=Cell("new", old_store), against=Cell("new", new_store)),
        Contrast("backward", of=Cell("old", new_store), against=Cell("old", old_store)),
    ]


def _with_new_reader(name: str, of: str, against: str) -> Contrast:
    return Contrast(name, of=Cell("new", of), against=Cell("new", against))


COMPARISONS = {
    "raw": [Contrast("new_against_old_reader", of=Cell("new", RAW), against=Cell("old", RAW))],
    "rag": _both_directions("index"),
    "notes": _both_directions("notes"),
    "kg": _both_directions("kg"),
    "index": [
        _with_new_reader("rebuilt_against_old", of="index-new", against="index-old"),
        _with_new_reader("mixed_against_old", of=MIXED, against="index-old"),
        _with_new_reader("mixed_against_rebuilt", of=MIXED, against="index-new"),
    ],
    "repair": [
        _with_new_reader("source_against_inherited", of="notes-new", against="notes-old"),
        _with_new_reader("rewrite_against_inherited", of=REWRITTEN, against="notes-old"),
        _with_new_reader("rewrite_against_source", of=REWRITTEN, against="notes-new"),
    ],
}
_COMPARISONS_WITH_EMBEDDERS = {"rag", "index"}


@dataclass(frozen=True)
class BenchRequest:
    """The models and the size of a benchmark. Each model both writes and reads."""

    old_model: str
    new_model: str
    old_embedder: str
    new_embedder: str
    histories: int = generator.HISTORIES
    questions: int = generator.QUESTIONS  # for each history
    seed: int = 0
    only: Sequence[str] = ()  # the comparisons to make; none stands for all
    limits: Limits = field(default_factory=Limits)  # of one run


class Design:
    """The cells and the models of one benchmark. It refuses whatever can be seen to be wrong before any spending."""

    def __init__(self, request: BenchRequest, known_models: Mapping[str, ModelSpec]):
        unknown = set(request.only) - COMPARISONS.keys()
        if unknown:
            raise UsageError(f"There is no comparison '{min(unknown)}'. They are: {', '.join(COMPARISONS)}.")
        if abs(request.seed) > _LARGEST_EXACT_INTEGER:
            raise UsageError("--seed is too large for JSON to hold exactly.", "give one of up to 15 digits")

        self.request = request
        chosen = request.only or COMPARISONS
        self.comparisons = {name: contrasts for name, contrasts in COMPARISONS.items() if name in chosen}
        self.cells = _cells_of(self.comparisons)
        self.models = {  # by role
            "old_model": self._find_model(known_models, request.old_model, "writer"),
            "new_model": self._find_model(known_models, request.new_model, "writer"),
        }
        if self.comparisons.keys() & _COMPARISONS_WITH_EMBEDDERS:
            self.models["old_embedder"] = self._find_model(known_models, request.old_embedder, "embedder")
            self.models["new_embedder"] = self._find_model(known_models, request.new_embedder, "embedder")

    def model(self, side: str, use: Use = "writer") -> ModelSpec:
        """Return the writer of the "old" or "new" side, which is also its reader, or its embedder."""
        if use == "embedder":
            return self.models[f"{side}_embedder"]
        return self.models[f"{side}_model"]

    def conditions(self) -> dict[str, int | str]:
        """Return all that decides a result, by the option that sets it. Limits, prices and addresses do not."""
        conditions: dict[str, int | str] = {
            "--histories": self.request.histories,
            "--questions": self.request.questions,
            "--seed": self.request.seed,
        }
        for role, spec in self.models.items():
            option = "--" + role.replace("_", "-")
            settings = recipes.fingerprint(spec.identity())[:8]
            conditions[option] = f"{spec.name} (settings {settings})"
        conditions["Sourcekeep's prompts and methods"] = _fingerprint_of_methods()
        return conditions

    def _find_model(self, known_models: Mapping[str, ModelSpec], name: str, use: Use) -> ModelSpec:
        spec = catalogue.find(known_models, name, use)
        if name == EXTRACTIVE:
            raise UsageError("'extractive' cannot answer questions, and each model here both writes and reads.")
        if self.request.limits.max_usd is not None:
            spec.require_price(use)
        return spec


def _cells_of(comparisons: Mapping[str, list[Contrast]]) -> list[Cell]:
    """Return each cell once, in the order in which they are run. Each reader's control, with no memory, is first."""
    contrasted = []
    for contrasts in comparisons.values():
        for contrast in contrasts:
            contrasted += [contrast.against, contrast.of]
    readers = {cell.reader for cell in contrasted}
    controls = [Cell(reader, NONE) for reader in ("old", "new") if reader in readers]
    return list(dict.fromkeys(controls + contrasted))


def _fingerprint_of_methods() -> str:
    """Return a hash that changes when a release of Sourcekeep would give other results."""
    prompts = [prompt_file(name) for name in ("notes", "kg", "reader", "rewrite")]
    constants = [recipes.BUILDERS_VERSION, ranking.VERSION, measures.TOP, answering.CONTEXT_TOKENS]
    sample_history = next(generator.generate(1))
    return recipes.fingerprint([*prompts, default_schema().model_dump(), constants, vars(sample_history)])
