"""The built-in pipeline `mem0`: make each `add` again, with the agent's own config, on a mem0 that lives in memory.

This file runs in the user's interpreter, which may be Python 3.10 and may lack Sourcekeep, so it stands alone.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from importlib import import_module
from typing import Any

Json = dict[str, Any]
Rebuild = Callable[[str, Iterable[Json]], list[Json]]

_OPTIONAL_MODULES = ("httpcore", "httpcore2")  # Each subject's process would import them at its first call.
_OPENAI_PROVIDERS = ("openai", "openai_structured")
# The rest of a model's config says where its server is and how to sign in, and the proxy takes that server's place.
_LLM_PARAMETERS = (
    "model",
    "temperature",
    "max_tokens",
    "top_p",
    "top_k",
    "reasoning_effort",
    "is_reasoning_model",
    "store",
)
_DERIVED_FIELDS = ("data", "hash", "text_lemmatized")  # of a payload; a sink works them out from the text
_PROCEDURAL = "procedural_memory"

# These two cut up a conversation whose calls of `add` were not recorded.
_LONGEST_PAUSE = 1.0  # seconds; the messages of one call were captured within less
_MOST_CHARACTERS = 8000


@dataclass(frozen=True)
class _Settings:
    """What a replay takes from the agent's config."""

    llm: Json
    embedder: Json
    dimensions: int | None  # None if the config does not say
    custom_instructions: str | None


@dataclass(frozen=True)
class _Call:
    """One call of `add` to be made again, or one memory to be put back word for word."""

    history: str
    events: list[Json]
    options: Json

    @property
    def is_verbatim(self) -> bool:
        return "memory" in self.options

    @property
    def time(self) -> datetime:
        """When the call was made or, for a memory that was changed later, when it first came to be."""
        if self.is_verbatim:
            with suppress(KeyError, ValueError):
                return _parse_time(self.options["metadata"]["created_at"])
        return _parse_time(self.events[0]["time"])

    @property
    def metadata(self) -> Json:
        """The metadata for its memories. mem0 keeps a `created_at` that it is given."""
        return {"created_at": self.time.isoformat(), **self.options.get("metadata", {})}

    @property
    def sources(self) -> list[Json]:
        return [{"history": self.history, "id": event["id"]} for event in self.events]


def load(config: Json) -> Rebuild:
    """Take the config that the agent gives to `Memory.from_config`, import mem0, and return the pipeline."""
    settings = _settings_of(config)
    with redirect_stdout(sys.stderr):
        _import_mem0()
    return partial(_rebuild, settings)


def _rebuild(settings: _Settings, subject: str, batches: Iterable[Json]) -> list[Json]:
    calls = _calls_in(batches)
    items: list[Json] = []
    with redirect_stdout(sys.stderr), _open_memory(settings) as memory:
        for call in calls:
            scope = call.options.get("scope") or {"user_id": subject}
            if call.is_verbatim:
                items.append(_put_back(memory, call, scope))
            else:
                items += _add_again(memory, call, scope)
    return items


def _calls_in(batches: Iterable[Json]) -> list[_Call]:
    """Return the calls in order. A changed memory takes its first place, so that mem0 does not extract it twice."""
    adds = []
    memories = {}  # by their ids in mem0, each as it last stood
    for batch in batches:
        options = batch["options"]
        call = _Call(batch["history"], batch["events"], options)
        if "memory" in options:
            memories[options["memory"]] = call
        elif "add" in options:
            adds.append(call)
        elif "put" not in options and "removed" not in options:  # Those two are a LangGraph Store's.
            adds += [_Call(call.history, events, options) for events in _exchanges(call.events)]
    return sorted([*adds, *memories.values()], key=lambda call: call.time)


def _exchanges(events: list[Json]) -> Iterator[list[Json]]:
    """Cut a conversation where an agent would have called `add`: after each message of the user's and its replies."""
    exchange: list[Json] = []
    for event in events:
        if exchange and _begins_another(event, exchange):
            yield exchange
            exchange = []
        exchange.append(event)
    if exchange:
        yield exchange


def _begins_another(event: Json, exchange: list[Json]) -> bool:
    characters = sum(len(member["text"]) for member in [*exchange, event])
    if characters > _MOST_CHARACTERS:
        return True
    if event["role"] != "user":
        return False
    last = exchange[-1]
    pause = _parse_time(event["time"]) - _parse_time(last["time"])
    return last["role"] == "assistant" or pause.total_seconds() > _LONGEST_PAUSE


def _add_again(memory: Any, call: _Call, scope: Json) -> list[Json]:
    """Make the call, and return an item for each memory that it yields."""
    memory_type = None
    if call.options.get("memory_type") == _PROCEDURAL:  # mem0 refused any other, but the call was captured.
        memory_type = _PROCEDURAL
    messages = [_message(event, is_procedural=memory_type is not None) for event in call.events]

    _date_prompts(call.time)
    added = memory.add(
        messages,
        **scope,
        metadata=call.metadata,
        infer=call.options.get("infer", True),
        prompt=call.options.get("prompt"),
        memory_type=memory_type,
    )

    items = []
    for result in added["results"]:
        payload = memory.vector_store.get(vector_id=result["id"]).payload
        metadata = {field: value for field, value in payload.items() if field not in _DERIVED_FIELDS}
        items.append({"text": payload["data"], "metadata": metadata, "sources": call.sources})
    return items


def _put_back(memory: Any, call: _Call, scope: Json) -> Json:
    """Return the item for a memory that was recorded word for word. mem0 is given it too, for later calls to see."""
    text = call.events[-1]["text"]
    memory.add(text, **scope, infer=False)
    metadata = call.metadata | scope
    metadata.setdefault("updated_at", metadata["created_at"])
    return {"id": call.options["memory"], "text": text, "metadata": metadata, "sources": call.sources}


def _message(event: Json, *, is_procedural: bool) -> Json:
    message = {"role": event["role"], "content": event["text"]}
    if event.get("name"):
        message["name"] = event["name"]
    if is_procedural and event["role"] == "tool":  # It goes to the model as it is, which would want the call's id.
        message["role"] = "user"
    return message


def _date_prompts(time: datetime) -> None:
    """Have mem0 tell its model that it is this day, so that "yesterday" keeps its meaning. `add` has no such option."""
    from mem0.configs.prompts import generate_additive_extraction_prompt
    from mem0.memory import main

    day = time.date().isoformat()
    main.generate_additive_extraction_prompt = partial(generate_additive_extraction_prompt, current_date=day)


def _open_memory(settings: _Settings) -> Any:
    """Return an empty Memory that opens no file, and finds its models at OPENAI_BASE_URL."""
    from mem0 import Memory
    from mem0.utils.factory import EmbedderFactory

    proxy = {"openai_base_url": os.environ["OPENAI_BASE_URL"], "api_key": os.environ["OPENAI_API_KEY"]}
    embedder = settings.embedder | proxy
    dimensions = settings.dimensions
    if dimensions is None:
        dimensions = len(EmbedderFactory.create("openai", embedder, None).embed("memory"))
    config = {
        "llm": {"provider": "openai", "config": settings.llm | proxy},
        "embedder": {"provider": "openai", "config": embedder},
        "vector_store": {"provider": "qdrant", "config": {"path": ":memory:", "embedding_model_dims": dimensions}},
        "history_db_path": ":memory:",
        "custom_instructions": settings.custom_instructions,
    }
    return Memory.from_config(config)


def _import_mem0() -> None:
    """Import all that a replay uses, once for all subjects, with nothing switched on that would go past the proxy."""
    os.environ["MEM0_TELEMETRY"] = "False"
    os.environ.pop("OPENROUTER_API_KEY", None)
    for name in ("spacy", "fastembed"):  # mem0 would download their models, which serve only its searches.
        sys.modules[name] = None  # type: ignore[assignment]

    with tempfile.TemporaryDirectory() as folder:
        os.environ["MEM0_DIR"] = folder  # Importing mem0 writes an id for its telemetry there.
        try:
            import mem0.configs.vector_stores.qdrant
            import mem0.embeddings.openai
            import mem0.llms.openai
            import mem0.vector_stores.qdrant
            import openai.resources.chat
            import openai.resources.embeddings  # noqa: F401
        except ImportError as error:
            raise ValueError(f"its interpreter lacks {error.name}: name the agent's own as 'python'") from None
    for name in _OPTIONAL_MODULES:
        with suppress(ImportError):
            import_module(name)
    if not hasattr(mem0.memory.main, "generate_additive_extraction_prompt"):
        raise ValueError(f"it needs mem0ai 2, and its interpreter has {mem0.__version__}")


def _settings_of(config: Json) -> _Settings:
    llm = _model_config(config, "llm")
    embedder = _model_config(config, "embedder")
    store = _section(_section(config, "vector_store"), "config")

    embedder_parameters = {"model": embedder.get("model")}
    if _provider(config, "embedder") == "openai":  # mem0 sends it to no other provider's server.
        embedder_parameters["embedding_dims"] = embedder.get("embedding_dims")
    return _Settings(
        llm={name: llm[name] for name in _LLM_PARAMETERS if name in llm},
        embedder=embedder_parameters,
        dimensions=embedder_parameters.get("embedding_dims") or store.get("embedding_model_dims"),
        custom_instructions=config.get("custom_instructions"),
    )


def _model_config(config: Json, part: str) -> Json:
    """Return the config of the `llm` or of the `embedder`. Only OpenAI's models need not be named."""
    model_config = _section(_section(config, part), "config")
    if not model_config.get("model") and _provider(config, part) not in _OPENAI_PROVIDERS:
        raise ValueError(f"its config must name {part}.config.model, by which a model of [models] is picked")
    return model_config


def _provider(config: Json, part: str) -> Any:
    return _section(config, part).get("provider", "openai")


def _parse_time(text: object) -> datetime:
    """Return a time in ISO 8601 as one in UTC. Python 3.10 does not read the `Z`."""
    time = datetime.fromisoformat(str(text).replace("Z", "+00:00"))
    if time.tzinfo is None:
        return time.replace(tzinfo=timezone.utc)
    return time.astimezone(timezone.utc)


def _section(config: Json, name: str) -> Json:
    section = config.get(name) or {}
    if not isinstance(section, dict):
        raise ValueError(f"'{name}' in its config must be a mapping")
    return section
