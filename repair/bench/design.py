"""What is compared with what, and with which models. No I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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

NONE, RAW, MIXED, REWRITTEN = "none", "raw", "index-mixed", "notes-rewritten"


class Cell(NamedTuple):
    """One reader, old or new, on one memory. A store's name ends in the side that built it."""

    reader: str
    memory: str


class Contrast(NamedTuple):
    name: str
    of: Cell
    against: Cell


def _directions(kind: str) -> list[Contrast]:
    return [
        Contrast("forward", Cell("new", f"{kind}-old"), Cell("new", f"{kind}-new")),
        Contrast("backward", Cell("old", f"{kind}-new"), Cell("old", f"{kind}-old")),
    ]


def _new_reader(name: str, of: str, against: str) -> Contrast:
    return Contrast(name, Cell("new", of), Cell("new", against))


COMPARISONS = {
    "raw": [Contrast("new_against_old_reader", Cell("new", RAW), Cell("old", RAW))],
    "rag": _directions("index"),
    "notes": _directions("notes"),
    "kg": _directions("kg"),
    "index": [
        _new_reader("rebuilt_against_old", "index-new", "index-old"),
        _new_reader("mixed_against_old", MIXED, "index-old"),
        _new_reader("mixed_against_rebuilt", MIXED, "index-new"),
    ],
    "repair": [
        _new_reader("source_against_inherited", "notes-new", "notes-old"),
        _new_reader("rewrite_against_inherited", REWRITTEN, "notes-old"),
        _new_reader("rewrite_against_source", REWRITTEN, "notes-new"),
    ],
}


@dataclass(frozen=True)
class BenchRequest:
    old_model: str
    new_model: str
    old_embedder: str
    new_embedder: str
    histories: int = generator.HISTORIES
    questions: int = generator.QUESTIONS
    seed: int = 0
    only: Sequence[str] = ()
    limits: Limits = field(default_factory=Limits)


class Design:
    def __init__(self, request: BenchRequest, known: Mapping[str, ModelSpec]):
        """Refuses whatever can be seen to be wrong before anything is spent."""
        if unknown := set(request.only) - COMPARISONS.keys():
            raise UsageError(f"There is no comparison '{min(unknown)}'. They are: {', '.join(COMPARISONS)}.")
        if abs(request.seed) >= 2**53:
            raise UsageError("--seed is too large for JSON to hold exactly.", "give one of up to 15 digits")
        self.request = request
        self.comparisons = {name: each for name, each in COMPARISONS.items() if name in (request.only or COMPARISONS)}
        contrasted = [cell for group in self.comparisons.values() for each in group for cell in (each.against, each.of)]
        readers = sorted({cell.reader for cell in contrasted}, reverse=True)
        self.cells = list(dict.fromkeys([*(Cell(reader, NONE) for reader in readers), *contrasted]))
        roles: dict[str, Use] = {"old_model": "writer", "new_model": "writer"}
        if self.comparisons.keys() & {"rag", "index"}:
            roles |= {"old_embedder": "embedder", "new_embedder": "embedder"}
        self.models = {role: self._checked(known, getattr(request, role), use) for role, use in roles.items()}

    def model(self, side: str, use: Use = "writer") -> ModelSpec:
        return self.models[f"{side}_{'model' if use == 'writer' else use}"]

    def conditions(self) -> dict[str, Any]:
        """All that decides a result, by the option that sets it. Limits, prices and a server's address do not."""
        request = self.request
        method = [
            *map(prompt_file, ("notes", "kg", "reader", "rewrite")),
            default_schema().model_dump(),
            [recipes.BUILDERS_VERSION, ranking.VERSION, measures.TOP, answering.CONTEXT_TOKENS],
            vars(next(generator.generate(1))),
        ]
        return {
            "--histories": request.histories,
            "--questions": request.questions,
            "--seed": request.seed,
            **{
                f"--{role.replace('_', '-')}": f"{spec.name} (settings {recipes.fingerprint(spec.identity())[:8]})"
                for role, spec in self.models.items()
            },
            "Sourcekeep's prompts and methods": recipes.fingerprint(method),
        }

    def _checked(self, known: Mapping[str, ModelSpec], name: str, use: Use) -> ModelSpec:
        spec = catalogue.find(known, name, use)
        if name == EXTRACTIVE:
            raise UsageError("'extractive' cannot answer questions, and each model here both writes and reads.")
        if self.request.limits.max_usd is not None:
            spec.require_price(use)
        return spec
