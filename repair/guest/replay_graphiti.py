"""The built-in pipeline `graphiti`: add each message as an episode to a graph on Kuzu in memory, and yield its facts.

The config is laid out as that of Graphiti's MCP server. Its `database` is never opened.

This file runs in the user's interpreter, which may be Python 3.10 and may lack Sourcekeep, so it stands alone.
"""

import asyncio
import json
import os
import re
import sys
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import partial
from importlib import import_module
from typing import Any

Json = dict[str, Any]
Rebuild = Callable[[str, Iterable[Json]], list[Json]]

_OPTIONAL_MODULES = ("httpcore", "httpcore2")  # Each subject's process would import them at its first call.
_SPOKEN_ROLES = ("user", "assistant")
_VARIABLE = re.compile(r"\$\{(?P<name>\w+)(?::(?P<default>[^}]*))?\}")


@dataclass(frozen=True)
class _Settings:
    """What a replay takes from the agent's config."""

    llm: Json  # the arguments of LLMConfig
    uses_responses: bool  # OpenAI's own client calls /responses, which other providers' servers lack.
    embedder: Json  # the arguments of OpenAIEmbedderConfig
    episode_options: Json  # for `add_episode`


@dataclass(frozen=True)
class _Episode:
    """One message, and where the ledger has it."""

    source: Json
    body: str
    time: datetime


def load(config: Json) -> Rebuild:
    """Take the agent's config, import Graphiti, and return the pipeline."""
    os.environ["GRAPHITI_TELEMETRY_ENABLED"] = "false"
    os.environ["PYTHON_DOTENV_DISABLED"] = "1"  # Importing Graphiti would load the agent's keys from its .env file.
    options = _expand(config)
    with redirect_stdout(sys.stderr):
        settings = _settings_of(options)
        _import_graphiti()
    return partial(_rebuild, settings)


def _rebuild(settings: _Settings, subject: str, batches: Iterable[Json]) -> list[Json]:
    episodes = []
    for batch in batches:
        spoken = [event for event in batch["events"] if event["role"] in _SPOKEN_ROLES and event["text"]]
        episodes += [_episode_of(event, batch["history"], subject) for event in spoken]
    with redirect_stdout(sys.stderr):
        return asyncio.run(_replay(settings, episodes))


def _episode_of(event: Json, history: str, subject: str) -> _Episode:
    """Return an event as Graphiti wants a message: `speaker: text`. The speaker becomes an entity."""
    speaker = event.get("name") or event["role"]
    if speaker == "user":
        speaker = subject
    time = datetime.fromisoformat(event["time"].replace("Z", "+00:00"))  # Python 3.10 does not read the `Z`.
    return _Episode(source={"history": history, "id": event["id"]}, body=f"{speaker}: {event['text']}", time=time)


async def _replay(settings: _Settings, episodes: list[_Episode]) -> list[Json]:
    """Add the episodes to an empty graph, and return an item for each of its facts."""
    from graphiti_core.edges import EntityEdge

    graphiti = await _open_graph(settings)
    episodes_by_id = {}
    entity_names = {}  # by id
    fact_ids = []
    for episode in episodes:
        added = await graphiti.add_episode(
            name=episode.source["id"],
            episode_body=episode.body,
            source_description="conversation",
            reference_time=episode.time,
            **settings.episode_options,
        )
        episodes_by_id[added.episode.uuid] = episode
        entity_names.update({node.uuid: node.name for node in added.nodes})
        fact_ids += [edge.uuid for edge in added.edges]

    items = []
    for fact_id in dict.fromkeys(fact_ids):
        edge = await EntityEdge.get_by_uuid(graphiti.driver, fact_id)  # A later episode may have ended it.
        cited = [episodes_by_id[episode_id] for episode_id in dict.fromkeys(edge.episodes)]
        items.append(_item_of(edge, cited, entity_names))
    return items


def _item_of(edge: Any, cited: list[_Episode], entity_names: dict[str, str]) -> Json:
    """Return the item for a fact. It dates from the episodes that state it, and not from the replay."""
    times = [episode.time for episode in cited]
    metadata = {
        "created_at": _in_iso(min(times)),
        "updated_at": _in_iso(max(times)),
        "valid_at": _in_iso(edge.valid_at),
        "invalid_at": _in_iso(edge.invalid_at),
    }
    if edge.attributes:
        metadata["attributes"] = json.loads(json.dumps(edge.attributes, default=str))
    return {
        "text": edge.fact,
        "fact": [entity_names[edge.source_node_uuid], edge.name, entity_names[edge.target_node_uuid]],
        "metadata": metadata,
        "sources": [episode.source for episode in cited],
    }


def _in_iso(time: datetime | None) -> str | None:
    """Return a time in ISO 8601. Kuzu gives them in UTC, without saying so."""
    if time is None:
        return None
    if time.tzinfo is None:
        time = time.replace(tzinfo=timezone.utc)
    return time.isoformat()


async def _open_graph(settings: _Settings) -> Any:
    """Return a Graphiti on an empty graph in memory, which finds its models at OPENAI_BASE_URL."""
    from graphiti_core import Graphiti
    from graphiti_core.cross_encoder.openai_reranker_client import OpenAIRerankerClient
    from graphiti_core.driver.kuzu_driver import KuzuDriver
    from graphiti_core.embedder.openai import OpenAIEmbedder, OpenAIEmbedderConfig
    from graphiti_core.graph_queries import get_fulltext_indices
    from graphiti_core.llm_client import LLMConfig, OpenAIClient
    from graphiti_core.llm_client.openai_generic_client import OpenAIGenericClient

    driver = KuzuDriver(":memory:")
    for query in get_fulltext_indices(driver.provider):  # Graphiti searches them, but builds none on Kuzu.
        await driver.execute_query(query)

    proxy = {"base_url": os.environ["OPENAI_BASE_URL"], "api_key": os.environ["OPENAI_API_KEY"]}
    llm_config = LLMConfig(**settings.llm, **proxy)
    client_class = OpenAIGenericClient
    if settings.uses_responses:
        client_class = OpenAIClient
    return Graphiti(
        graph_driver=driver,
        llm_client=client_class(llm_config, max_tokens=llm_config.max_tokens),
        embedder=OpenAIEmbedder(OpenAIEmbedderConfig(**settings.embedder, **proxy)),
        cross_encoder=OpenAIRerankerClient(llm_config),
    )


def _import_graphiti() -> None:
    """Import all that a replay uses, once for all subjects."""
    try:
        import graphiti_core.driver.kuzu_driver
        import graphiti_core.llm_client.openai_generic_client  # noqa: F401
        import kuzu  # noqa: F401
        import openai.resources.chat
        import openai.resources.embeddings
        import openai.resources.responses  # noqa: F401
    except ImportError as error:
        raise ValueError(f"its interpreter lacks {error.name}: install 'graphiti-core[kuzu]' there") from None
    for name in _OPTIONAL_MODULES:
        with suppress(ImportError):
            import_module(name)


def _settings_of(config: Json) -> _Settings:
    llm = _model_config(config, "llm")
    llm_arguments = _numbers(llm, {"temperature": float, "max_tokens": int})
    llm_arguments["model"] = llm.get("model")
    llm_arguments["small_model"] = llm.get("small_model") or llm.get("model")

    embedder = _model_config(config, "embedder")
    embedder_arguments = {}
    if embedder.get("model"):
        embedder_arguments["embedding_model"] = embedder["model"]
    if dimensions := _numbers(embedder, {"dimensions": int}).get("dimensions"):
        embedder_arguments["embedding_dim"] = dimensions

    graph = _section(config, "graphiti")
    episode_options = {
        "entity_types": _types(graph, "entity_types"),
        "edge_types": _types(graph, "edge_types"),
        "excluded_entity_types": graph.get("excluded_entity_types"),
        "custom_extraction_instructions": graph.get("custom_extraction_instructions"),
    }
    return _Settings(
        llm=llm_arguments,
        uses_responses=_is_openai(llm),
        embedder=embedder_arguments,
        episode_options=episode_options,
    )


def _model_config(config: Json, part: str) -> Json:
    """Return the config of the `llm` or of the `embedder`. Only OpenAI's models need not be named."""
    model_config = _section(config, part)
    if not model_config.get("model") and not _is_openai(model_config):
        raise ValueError(f"its config must name {part}.model, by which a model of [models] is picked")
    return model_config


def _is_openai(model_config: Json) -> bool:
    return bool(model_config.get("provider", "openai") == "openai")


def _numbers(section: Json, kinds: dict[str, type]) -> Json:
    """Return those of the named fields that are set, as numbers. One that came from a variable is still text."""
    numbers = {}
    for name, kind in kinds.items():
        if section.get(name) in (None, ""):
            continue
        try:
            numbers[name] = kind(section[name])
        except (TypeError, ValueError):
            raise ValueError(f"'{name}' in its config must be a number") from None
    return numbers


def _types(graph: Json, field: str) -> Json | None:
    """Return the classes of entities or edges, by name. Each is given as `module:Class`, or is described."""
    classes = []
    for given in graph.get(field) or []:
        if isinstance(given, str):
            classes.append(_import_class(given))
        elif isinstance(given, dict) and given.get("name"):
            classes.append(_described_class(given))
        else:
            raise ValueError(f"each of graphiti.{field} in its config must have a 'name', or be module:Class")
    return {type_class.__name__: type_class for type_class in classes} or None


def _described_class(given: Json) -> Any:
    """Return a class without fields. Graphiti shows its docstring to the model."""
    from pydantic import create_model

    return create_model(given["name"], __doc__=given.get("description"))


def _import_class(reference: str) -> Any:
    module, _, name = reference.partition(":")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError):
        raise ValueError(f"'{reference}' in its config cannot be imported: write it as module:Class") from None


def _expand(value: Any) -> Any:
    """Return a config with each `${NAME}` and `${NAME:default}` replaced, as Graphiti's MCP server does."""
    if isinstance(value, dict):
        return {name: _expand(member) for name, member in value.items()}
    if isinstance(value, list):
        return [_expand(member) for member in value]
    if isinstance(value, str):
        return _VARIABLE.sub(lambda match: os.environ.get(match["name"], match["default"] or ""), value)
    return value


def _section(config: Json, name: str) -> Json:
    section = config.get(name) or {}
    if not isinstance(section, dict):
        raise ValueError(f"'{name}' in its config must be a mapping")
    return section
