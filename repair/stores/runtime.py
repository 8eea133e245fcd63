"""What every operation on stores needs: the ledger, the models, and the defaults from the settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sourcekeep.errors import NotFound
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.repair.connectors.locations import Location, SinkSpec
from sourcekeep.repair.models import catalogue
from sourcekeep.repair.models.specs import EXTRACTIVE, ModelSpec, Use
from sourcekeep.repair.models.spending import Caps
from sourcekeep.repair.pipelines.specs import PipelineSpec
from sourcekeep.results import Limits


@dataclass(frozen=True)
class Runtime:
    """An open ledger, with the settings that concern stores. `limits`, `writer` and `embedder` are defaults."""

    ledger: Ledger
    models: Mapping[str, ModelSpec]
    limits: Limits = field(default_factory=Limits)
    writer: str = EXTRACTIVE
    embedder: str = "minilm"
    hybrid_search: bool = True  # whether notes and graphs get that embedder too
    sinks: Mapping[str, SinkSpec] = field(default_factory=dict)
    adoptable: Mapping[str, Location] = field(default_factory=dict)
    pipelines: Mapping[str, PipelineSpec] = field(default_factory=dict)
    reads_adopted: bool = True  # A scratch ledger does not, since the places that its stores name are real ones.
    caps: Caps = field(default_factory=Caps)  # the month's budget
    payer: Ledger | None = None  # the real ledger, whose budget pays for a scratch ledger's model calls

    def model(self, name: str, use: Use) -> ModelSpec:
        """Return a model's settings. Raise NotFound if it is unknown, and UsageError if it is unfit for the use."""
        return catalogue.find(self.models, name, use)

    def pipeline(self, name: str) -> PipelineSpec:
        """Return a pipeline's settings, or raise NotFound."""
        if name not in self.pipelines:
            raise NotFound(f"There is no pipeline '{name}'.", f"add [pipelines.{name}] to sourcekeep.toml")
        return self.pipelines[name]

    def models_of(self, pipeline: PipelineSpec) -> list[ModelSpec]:
        """Return the models that a pipeline may call. Raise NotFound if one is unknown."""
        for name in pipeline.models:
            if name not in self.models or name == EXTRACTIVE:
                message = f"The pipeline '{pipeline.name}' names '{name}', which is no model."
                raise NotFound(message, f"add [models.{name}] to sourcekeep.toml")
        return [self.models[name] for name in pipeline.models]
