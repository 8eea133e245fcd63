"""How the settings describe a model, and the models that are built in."""

import re
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, JsonValue, field_validator, model_validator

from sourcekeep.errors import BadSetting

EXTRACTIVE = "extractive"
Use = Literal["writer", "embedder", "reranker"]

# The settings that have no effect on what a model puts out.
_OPERATIONAL_SETTINGS = {
    "name",
    "use",
    "url",
    "api_key_env",
    "api_key_header",
    "max_reasoning_tokens",
    "uncapped_reasoning_tokens",
    "concurrency",
    "timeout_seconds",
    "usd_per_million_input",
    "usd_per_million_output",
}
# These shape a request to a server. They join a recipe only when they are set, so that older fingerprints stay valid.
_REQUEST_SETTINGS = {"reasoning_effort", "extra_body"}

# With any of these fields, a server reads or writes more than a request shows, so nothing could be reserved for it.
UNBOUNDED_FIELDS = (
    *("previous_response_id", "conversation", "prompt", "background", "audio"),
    *("web_search_options", "search_parameters", "plugins", "models"),
    *("best_of", "use_beam_search", "n_cmpl", "n_predict", "max_new_tokens", "generation_config"),
)
LIMIT_FIELDS = ("max_completion_tokens", "max_tokens", "max_output_tokens")
_OWN_FIELDS = ("model", "messages", "input", "n", "stream", "stream_options", "store", "tools", "functions")

# xAI's limit on output covers only the visible tokens, whoever resells the model.
_THINKS_WITHOUT_BOUND = re.compile(r"\bgrok(?!.*non-reasoning)", re.IGNORECASE)


class ModelSpec(BaseModel):
    """One model, as a [models.NAME] table of the settings describes it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: str
    """Not a setting."""
    backend: Literal["vllm", "openai", "transformers", "onnx", "extractive"]
    """What runs the model. With "vllm", that is a server if `url` is set, and otherwise this process."""
    model: str = Field(min_length=1)
    """The model's name at its server or on Hugging Face, or its folder."""
    use: Use | None = None
    """The one use to which the model may be put. Default: whatever its back end can do."""
    revision: str | None = None
    """The branch or commit of a model on Hugging Face."""
    url: str | None = None
    """The server's URL, such as `http://127.0.0.1:8000/v1`. The "openai" back end needs it."""
    api_key_env: str | None = None
    """The variable that holds the server's API key."""
    api_key_header: str | None = Field(default=None, pattern=r"^[A-Za-z0-9-]+$")
    """The header in which the key is sent. Default: `Authorization`, or `api-key` if the URL has `?api-version=`."""
    reasoning_effort: str | None = Field(default=None, min_length=1)
    """How hard a model that reasons should think, such as "low". It is sent with each request."""
    extra_body: dict[str, JsonValue] = {}
    """A table of the provider's own fields, which are sent with each request."""
    max_reasoning_tokens: int | None = Field(default=None, ge=0)
    """The room for reasoning in each call. Default: as much as its replies show that it needs."""
    uncapped_reasoning_tokens: int | None = Field(default=None, ge=0)
    """The most that it can think in one call, if the provider's limit on a reply does not cover that."""
    context_tokens: int | None = Field(default=None, ge=64)
    """The size of its context. Default: the model's own, or else 4,096."""
    max_output_tokens: int = Field(default=1024, ge=8)
    """The length of its longest reply."""
    chunk_tokens: int = Field(default=800, ge=16)
    """How much source a writer is shown in one call."""
    concurrency: int = Field(default=8, ge=1, le=256)
    """How many calls are made at once, or the size of a batch."""
    timeout_seconds: float = Field(default=300, gt=0)
    """The longest that a reply may take."""
    usd_per_million_input: float | None = Field(default=None, ge=0)
    """The price of a million tokens of input. Default: unknown for a server, and otherwise free."""
    usd_per_million_output: float | None = Field(default=None, ge=0)
    """The price of a million tokens of output. Default: unknown for a server, and otherwise free."""
    file: str = "onnx/model.onnx"
    """For the "onnx" back end: the file of the model, within its folder."""
    # Where these three are not set, a local model's own files decide: see embedding_methods.py.
    pooling: Literal["mean", "cls"] = "mean"
    """How a local embedder makes one vector of a text's tokens. Default: as its own files say, or else `"mean"`."""
    query_prefix: str = ""
    """What an embedder puts before each query. Default: as a local model's own files say, or else nothing."""
    passage_prefix: str = ""
    """What an embedder puts before each stored text. Default: as a local model's own files say, or else nothing."""
    engine_options: dict[str, Any] = {}
    """A table of options for vLLM, when it runs in this process."""

    @field_validator("extra_body")
    @classmethod
    def _check_extra_body(cls, fields: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for field in (*_OWN_FIELDS, *LIMIT_FIELDS, *UNBOUNDED_FIELDS):
            if field in fields:
                raise ValueError(f"it cannot set {field}, which would change what a call may cost or leave behind")
        return fields

    @model_validator(mode="after")
    def _check_url(self) -> Self:
        if self.url is None:
            if self.backend == "openai":
                raise ValueError("the openai backend needs a url")
            if self.reasoning_effort or self.extra_body:
                raise ValueError("reasoning_effort and extra_body are sent to a server, so they need a url")
            return self
        parts = urlsplit(self.url)
        if self.backend not in ("openai", "vllm"):
            raise ValueError(f"the {self.backend} backend takes no url")
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("url must look like http://127.0.0.1:8000/v1")
        return self

    @property
    def remote(self) -> bool:
        """Whether a server runs the model, rather than this process."""
        return self.url is not None

    @property
    def unbounded(self) -> bool:
        """Whether the model is known to think beyond any limit on its output, and the settings do not say how far."""
        if not self.remote or self.uncapped_reasoning_tokens is not None:
            return False
        return bool(_THINKS_WITHOUT_BOUND.search(self.model))

    def can_be(self, use: Use) -> bool:
        """Return whether the settings allow this use, and the back end is able to serve it."""
        if self.use not in (None, use):
            return False
        if self.remote:
            return use in ("writer", "embedder")
        if self.backend == "transformers":
            return True
        if self.backend == "onnx":
            return use == "embedder"
        return use == "writer"

    def priced(self, use: Use) -> bool:
        """Return whether the cost of a call is known. A local model is free unless it declares a price."""
        if not self.remote:
            return True
        if use == "writer" and self.usd_per_million_output is None:
            return False
        return self.usd_per_million_input is not None

    def require_price(self, use: Use) -> None:
        """Raise BadSetting if the cost of a call is unknown. Call this before work that has a cost limit."""
        if self.priced(use):
            return
        settings = "usd_per_million_input"
        if use == "writer":
            settings += " and usd_per_million_output"
        raise BadSetting(
            f"There is a cost limit, but the remote model '{self.name}' has no declared price.",
            f"set {settings} (0 if it is free) in [models.{self.name}]",
        )

    def usd(self, input_tokens: int, output_tokens: int) -> float:
        """Return the cost of so many tokens. A price that is not declared counts as zero."""
        input_cost = input_tokens * (self.usd_per_million_input or 0)
        output_cost = output_tokens * (self.usd_per_million_output or 0)
        return (input_cost + output_cost) / 1e6

    def identity(self) -> dict[str, Any]:
        """Return the settings that decide what the model puts out. They are part of a recipe's fingerprint."""
        unset = {name for name in _REQUEST_SETTINGS if not getattr(self, name)}
        return self.model_dump(exclude=_OPERATIONAL_SETTINGS | unset)

    def serving(self) -> list[object]:
        """Return the other settings that decide whether a run passes. They are among the conditions of a proof."""
        settings: list[object] = [self.url, self.concurrency]
        reasoning = [self.max_reasoning_tokens, self.uncapped_reasoning_tokens]
        if reasoning != [None, None]:
            settings += reasoning
        return settings


def _smollm2(size: str, revision: str) -> ModelSpec:
    return ModelSpec(
        name=f"smollm2-{size.lower()}",
        backend="transformers",
        model=f"HuggingFaceTB/SmolLM2-{size}-Instruct",
        use="writer",
        revision=revision,
        chunk_tokens=64,  # shown more than a few sentences at once, these models copy the start and drop the rest
        max_output_tokens=192,
    )


def _minilm(name: str, file: str) -> ModelSpec:
    return ModelSpec(
        name=name,
        backend="onnx",
        model="Xenova/all-MiniLM-L6-v2",
        revision="751bff37182d3f1213fa05d7196b954e230abad9",
        file=file,
        context_tokens=256,
        pooling="mean",
        query_prefix="",
        passage_prefix="",
    )


# The models that need no settings, by name.
BUILT_IN = {
    spec.name: spec
    for spec in (
        ModelSpec(name=EXTRACTIVE, backend="extractive", model=EXTRACTIVE, concurrency=1),
        _smollm2("135M", "12fd25f77366fa6b3b4b768ec3050bf629380bac"),
        _smollm2("360M", "a10cc1512eabd3dde888204e902eca88bddb4951"),
        _smollm2("1.7B", "31b70e2e869a7173562077fd711b654946d38674"),
        _minilm("minilm", "onnx/model.onnx"),
        _minilm("minilm-int8", "onnx/model_quantized.onnx"),
        ModelSpec(
            name="e5-small-v2",
            backend="transformers",
            model="intfloat/e5-small-v2",
            use="embedder",
            query_prefix="query: ",
            passage_prefix="passage: ",
        ),
        ModelSpec(
            name="multilingual-minilm",
            backend="transformers",
            model="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
            use="embedder",
            revision="e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
            context_tokens=128,
        ),
        ModelSpec(
            name="ms-marco-minilm", backend="transformers", model="cross-encoder/ms-marco-MiniLM-L6-v2", use="reranker"
        ),
    )
}
