"""The built-in pipeline `langmem`: put back what was captured of a LangGraph Store, and extract what was not.

Once a store is captured, its puts are what LangMem made of the conversations, and what the user made of that. So the
memory manager is run only over conversations from before then, and it changes nothing that was captured.

This file runs in the user's interpreter, which may be Python 3.10 and may lack Sourcekeep, so it stands alone.
"""

import json
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from importlib import import_module
from typing import Any

Json = dict[str, Any]
Rebuild = Callable[[str, Iterable[Json]], list[Json]]
Address = tuple[tuple[str, ...], str]  # an item's namespace and its key

_OPTIONAL_MODULES = ("httpcore", "httpcore2", "numpy")  # Each subject's process would import them at its first call.
_DEFAULT_NAMESPACE = ("memories", "{langgraph_user_id}")
# These go to `create_memory_store_manager` as they are.
_PLAIN_OPTIONS = ("instructions", "default", "enable_inserts", "enable_deletes", "query_limit", "phases")
_OTHER_OPTIONS = ("model", "query_model", "schemas", "namespace", "index", "max_steps")
_MODEL_PARAMETERS = ("temperature", "top_p", "max_tokens", "seed", "reasoning_effort")
# LangChain writes a model as `provider:name`, but a name may have a colon of its own, as `llama3.1:8b` has.
_PROVIDERS = (
    "anthropic",
    "azure_ai",
    "azure_openai",
    "bedrock",
    "bedrock_converse",
    "cohere",
    "deepseek",
    "fireworks",
    "google_genai",
    "google_vertexai",
    "groq",
    "huggingface",
    "mistralai",
    "ollama",
    "openai",
    "together",
    "xai",
)
_TEXT_FIELDS = ("content", "text", "data", "memory")
_LONGEST_DELAY = timedelta(days=1)  # between a conversation and the puts that a manager in the background makes of it


@dataclass(frozen=True)
class _Settings:
    """How the agent runs its memory manager."""

    model: Json  # the arguments of ChatOpenAI
    query_model: Json | None
    namespace: tuple[str, ...]  # One label may be a placeholder for the subject.
    index: Json  # of the agent's store; empty if it has none
    max_steps: int | None
    options: Json


def load(config: Json) -> Rebuild:
    """Take the memory manager's options, and return the pipeline. With no config, it only puts back captured values."""
    if not config:
        return partial(_rebuild, None)
    with redirect_stdout(sys.stderr):
        settings = _settings_of(config)
        _import_langmem()
    return partial(_rebuild, settings)


def _rebuild(settings: _Settings | None, subject: str, batches: Iterable[Json]) -> list[Json]:
    writes = []
    conversations = []
    for batch in batches:
        if _written_in(batch):
            writes.append(batch)
        else:
            conversations.append(batch)

    captured = _standing_items(writes)
    if settings is None:
        return captured

    namespace = tuple(_fill(label, subject) for label in settings.namespace)
    managed_writes = [batch for batch in writes if tuple(_written_in(batch)["namespace"]) == namespace]
    uncaptured = _before_capture(conversations, managed_writes)
    if not uncaptured:
        return captured
    with redirect_stdout(sys.stderr):
        extracted = _extract(settings, namespace, uncaptured, known=_standing_items(managed_writes))

    # The manager's changes to captured items are dropped, and so is whatever it said again in the same words.
    written_keys = {_written_in(batch)["key"] for batch in managed_writes}
    captured_texts = {item["text"] for item in captured}
    extracted = [item for item in extracted if item["metadata"]["key"] not in written_keys]
    return captured + [item for item in extracted if item["text"] not in captured_texts]


def _written_in(batch: Json) -> Json:
    """Return the item that a batch puts or removes, or an empty dict if the batch is a conversation."""
    options = batch["options"]
    return options.get("put") or options.get("removed") or {}


def _standing_items(writes: list[Json]) -> list[Json]:
    """Return an item for each key whose last write was a put."""
    items: dict[Address, Json] = {}
    for batch in writes:
        written = _written_in(batch)
        address = (tuple(written["namespace"]), written["key"])
        items.pop(address, None)
        if "put" in batch["options"]:
            items[address] = {"text": batch["events"][-1]["text"], "metadata": written, "sources": _sources(batch)}
    return list(items.values())


def _before_capture(conversations: list[Json], writes: list[Json]) -> list[Json]:
    """Return the conversations that are too old to have yielded any item that these writes put or removed."""
    if not writes:
        return conversations
    times = [batch["events"][0]["time"] for batch in writes]
    times += [_written_in(batch)["created_at"] for batch in writes]
    oldest = min(_parse_time(time) for time in times if time)
    return [batch for batch in conversations if _end_of(batch) < oldest - _LONGEST_DELAY]


def _extract(
    settings: _Settings, namespace: tuple[str, ...], conversations: list[Json], known: list[Json]
) -> list[Json]:
    """Run the manager over the conversations, on a store that has the known items, and return what it put there."""
    store = _open_store(settings.index)
    for item in known:
        stored = item["metadata"]
        if {"kind", "content"} <= stored["value"].keys():  # The manager can read no other value.
            store.put(namespace, stored["key"], stored["value"])
    manager = _open_manager(settings, namespace, store)

    items: dict[str, Json] = {}  # by key
    values = _values_in(store, namespace)
    for batch in conversations:
        messages = [_message(event) for event in batch["events"]]
        manager.invoke({"messages": messages, "max_steps": settings.max_steps})
        earlier_values, values = values, _values_in(store, namespace)
        for key, value in values.items():
            if value != earlier_values.get(key):
                items[key] = _extracted_item((namespace, key), value, batch, earlier=items.get(key))
    return [item for key, item in items.items() if key in values]


def _extracted_item(address: Address, value: Json, batch: Json, earlier: Json | None) -> Json:
    """Return the item for a value that this conversation made, or made out of an earlier item."""
    namespace, key = address
    time = _end_of(batch).isoformat()
    metadata = {"namespace": list(namespace), "key": key, "value": value, "created_at": time, "updated_at": time}
    sources = _sources(batch)
    if earlier:
        metadata["created_at"] = earlier["metadata"]["created_at"]
        sources = earlier["sources"] + sources
    return {"text": _text_of(value), "metadata": metadata, "sources": sources}


def _values_in(store: Any, namespace: tuple[str, ...]) -> dict[str, Json]:
    return {item.key: item.value for item in store.search(namespace, limit=sys.maxsize)}


def _text_of(value: Json) -> str:
    """Return a value's text, as `text_of` in Sourcekeep's adapters/store_values.py does."""
    content = value.get("content")
    if isinstance(content, dict) and isinstance(content.get("content"), str):
        return str(content["content"])
    for name in _TEXT_FIELDS:
        if isinstance(value.get(name), str):
            return str(value[name])
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True, default=str)


def _message(event: Json) -> Json:
    message = {"role": event["role"], "content": event["text"]}
    if event.get("name"):
        message["name"] = event["name"]
    if event["role"] == "tool":  # LangChain wants an id, which the manager does not show to its model.
        message["tool_call_id"] = event["id"]
    return message


def _sources(batch: Json) -> list[Json]:
    return [{"history": batch["history"], "id": event["id"]} for event in batch["events"]]


def _end_of(batch: Json) -> datetime:
    return _parse_time(batch["events"][-1]["time"])


def _parse_time(text: str) -> datetime:
    """Return a time that is written in ISO 8601. Python 3.10 does not read the `Z`."""
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _is_placeholder(label: str) -> bool:
    return label.startswith("{")


def _fill(label: str, subject: str) -> str:
    if _is_placeholder(label):
        return subject
    return label


def _open_store(index: Json) -> Any:
    """Return an empty store in memory, which embeds as the agent's does."""
    from langchain_openai import OpenAIEmbeddings
    from langgraph.store.memory import InMemoryStore

    if not index:
        return InMemoryStore()
    # To check a text's length, LangChain would download a tokenizer, and send token ids.
    embedder = OpenAIEmbeddings(model=index["embed"], check_embedding_ctx_length=False, **_proxy())
    own_index: Any = index | {"embed": embedder}
    return InMemoryStore(index=own_index)


def _open_manager(settings: _Settings, namespace: tuple[str, ...], store: Any) -> Any:
    from langchain_openai import ChatOpenAI
    from langmem import create_memory_store_manager

    model = ChatOpenAI(**settings.model, **_proxy())
    query_model = None
    if settings.query_model:
        query_model = ChatOpenAI(**settings.query_model, **_proxy())
    return create_memory_store_manager(
        model, query_model=query_model, namespace=namespace, store=store, **settings.options
    )


def _proxy() -> Json:
    return {"base_url": os.environ["OPENAI_BASE_URL"], "api_key": os.environ["OPENAI_API_KEY"]}


def _import_langmem() -> None:
    """Import all that the manager uses, once for all subjects, with tracing off."""
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        os.environ[name] = "false"
    try:
        import langchain_openai  # noqa: F401
        import langgraph.store.memory  # noqa: F401
        import langmem  # noqa: F401
        import openai.resources.chat
        import openai.resources.embeddings  # noqa: F401
    except ImportError as error:
        raise ValueError(f"its interpreter lacks {error.name}: name the agent's own as 'python'") from None
    for name in _OPTIONAL_MODULES:
        with suppress(ImportError):
            import_module(name)


def _settings_of(config: Json) -> _Settings:
    known = (*_OTHER_OPTIONS, *_PLAIN_OPTIONS)
    for name in config:
        if name not in known:
            raise ValueError(f"its config has '{name}', which is none of: {', '.join(known)}")

    options = {name: config[name] for name in _PLAIN_OPTIONS if name in config}
    if config.get("schemas"):
        options["schemas"] = [_import_class(reference) for reference in _labels(config, "schemas")]
    index = _section(config, "index")
    if index:
        index = index | {"embed": _model_name(index.get("embed"), "index.embed")}
    query_model = None
    if config.get("query_model"):
        query_model = _model_arguments(config, "query_model")
    return _Settings(
        model=_model_arguments(config, "model"),
        query_model=query_model,
        namespace=_namespace_of(config),
        index=index,
        max_steps=config.get("max_steps"),
        options=options,
    )


def _namespace_of(config: Json) -> tuple[str, ...]:
    namespace = _labels(config, "namespace") or _DEFAULT_NAMESPACE
    placeholders = set(filter(_is_placeholder, namespace))
    if len(placeholders) != 1:
        raise ValueError("'namespace' in its config must have one placeholder, such as {user_id}, for the subject")
    return namespace


def _labels(config: Json, name: str) -> tuple[str, ...]:
    labels = config.get(name) or []
    if not isinstance(labels, list) or not all(isinstance(label, str) for label in labels):
        raise ValueError(f"'{name}' in its config must be a list of quoted strings")
    return tuple(labels)


def _model_arguments(config: Json, name: str) -> Json:
    """Return ChatOpenAI's arguments for a model that is given by name, or as a mapping with `model` and parameters."""
    given = config.get(name)
    if not isinstance(given, dict):
        given = {"model": given}
    parameters = {parameter: given[parameter] for parameter in _MODEL_PARAMETERS if parameter in given}
    return {"model": _model_name(given.get("model"), name), **parameters}


def _model_name(given: object, field: str) -> str:
    """Return a model's name without its provider, whose place the proxy takes."""
    if not isinstance(given, str) or not given:
        raise ValueError(f"its config must name '{field}', by which a model of [models] is picked")
    provider, _, name = given.partition(":")
    if name and provider in _PROVIDERS:
        return name
    return given


def _import_class(reference: str) -> Any:
    module, _, name = reference.partition(":")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError):
        raise ValueError(f"'{reference}' in its config cannot be imported: write it as module:Class") from None


def _section(config: Json, name: str) -> Json:
    section = config.get(name) or {}
    if not isinstance(section, dict):
        raise ValueError(f"'{name}' in its config must be a mapping")
    return section
