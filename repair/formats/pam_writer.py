"""Write Portable Agent Memory in its SDK's dialect: each item descends from an episodic entry for each source."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from sourcekeep import __version__
from sourcekeep.errors import TooLarge
from sourcekeep.ledger.base.times import iso, iso_second
from sourcekeep.repair.formats import pam
from sourcekeep.repair.formats.pam_entries import MOST_ENTRIES, Node, for_sdk, new_node, to_tags
from sourcekeep.repair.formats.records import PRODUCER, Record, Source, describe

_SMALLER = "export one --subject at a time, or use --format vmig"


def write(records: Iterable[Record], out: IO[bytes], signer: Ed25519PrivateKey, now: float, model: str) -> None:
    """Write the records as one file. Raises TooLarge as soon as they pass one of the format's limits."""
    nodes = _for_sdk(_within_limits(records, now), iso_second(now))
    components = {name: [node.fields for node in nodes if node.component == name] for name in MOST_ENTRIES}
    root = pam.sdk_root(nodes)
    envelope = {
        "pam_version": "1.0",
        "schema_version": "1.0",
        "created_at": iso_second(now),
        "source_agent": {"name": PRODUCER, "model_family": model, "runtime": PRODUCER, "version": __version__},
        "root_hash": root,
        "signature": signer.sign(root.encode()).hex(),
        "capability_tokens": [],
        **components,
        "metadata": {},
    }
    size = 0
    for piece in json.JSONEncoder(indent=1).iterencode(envelope):
        size += out.write(piece.encode())
    size += out.write(b"\n")
    _check_size(size)


def _within_limits(records: Iterable[Record], now: float) -> dict[str, Node]:
    """Return the records' entries by id. The format's limits bound how many are ever held."""
    nodes: dict[str, Node] = {}
    counts: Counter[str] = Counter()
    size = 0
    for record in records:
        for node in _nodes(record, now):
            if node.id in nodes:
                continue
            nodes[node.id] = node
            counts[node.component] += 1
            if counts[node.component] > (most := MOST_ENTRIES[node.component]):
                raise TooLarge(f"That makes more {node.component} entries than the {most:,} that PAM allows.", _SMALLER)
            size += len(json.dumps(node.fields))
            _check_size(size)
    return nodes


def _check_size(size: int) -> None:
    if size > pam.MOST_BYTES:
        raise TooLarge(f"That makes a file of over {pam.MOST_BYTES:,} bytes, the most that PAM's SDK reads.", _SMALLER)


def _for_sdk(nodes: dict[str, Node], now: str) -> list[Node]:
    """In the order given. An entry's id depends on its parents', so they are converted first."""
    new_ids: dict[str, str] = {}
    converted = {}
    for node in pam.parents_first(nodes):
        converted[node.id] = for_sdk(node, new_ids, now)
        new_ids[node.id] = converted[node.id].id
    return [converted[each] for each in nodes]


def _nodes(record: Record, now: float) -> Iterator[Node]:
    if record.format == pam.FORMAT:
        yield from reversed(pam.nodes_in(record.original))
    elif record.text:
        pointers = [_pointer(record, source, now) for source in record.sources]
        yield from pointers
        yield _item(record, [pointer.id for pointer in pointers], iso(now if record.time is None else record.time))


def _pointer(record: Record, source: Source, now: float) -> Node:
    time = iso(now if source.time is None else source.time)
    tags = to_tags({"user_id": record.subject or "", "history": source.history, pam.POINTER: source.id})
    return new_node(
        "episodic", {"created_at": time, "timestamp": time, "actor": source.speaker, "salience": 0.0, "tags": tags}
    )


def _item(record: Record, parents: list[str], time: str) -> Node:
    """A turn of an index is an episode. A fact is a triple, and so is a note, about its subject."""
    tags = describe(replace(record, fact=None)) | {"item": record.id}
    common = {"parent_ids": parents, "created_at": time}
    if record.origin == "embedded":
        said = {"timestamp": time, "actor": record.speaker, "observation": record.text, "event_type": "interaction"}
        return new_node("episodic", common | said | {"tags": to_tags(tags)})
    subject, predicate, value = record.fact or (record.subject, pam.NOTE, record.text)
    triple = {"subject": subject, "predicate": predicate, "object": value, "source_event_ids": parents}
    return new_node("semantic", common | triple | {"tags": to_tags(tags if record.fact else tags | {pam.NOTE: "true"})})
