"""Read and verify Portable Agent Memory, in its SDK's dialect and its specification's, as JSON or CBOR.

The signature covers the entries alone, and in the SDK's dialect not even their order. So nothing is taken from the
envelope (`created_at`, `source_agent`, `capability_tokens`, `metadata`), and entries are put in order by time and id.
"""

import json
import math
from collections.abc import Iterable
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any

import cbor2

from sourcekeep.errors import BadInput, TooLarge
from sourcekeep.ledger.importers.json_values import MAX_DEPTH
from sourcekeep.ledger.importers.limits import too_many_values
from sourcekeep.repair.formats import cbor_size, pam_entries
from sourcekeep.repair.formats.pam_entries import MOST_ENTRIES, Fields, Node, canonical
from sourcekeep.repair.formats.records import Record, described, fact_in, text_in, time_in
from sourcekeep.repair.formats.trust import NotAuthentic, Trust, digest

FORMAT = "pam"
NOTE = "note"  # the predicate under which a note of ours travels
POINTER = "event"  # the tag of an episodic entry of ours that names an event and holds none of its text
MOST_BYTES = 50 << 20  # the SDK reads no more
_MOST_VALUES = 4_000_000  # over twenty for each entry that the format allows
_MAGIC = b"PAM\x01"
_CBOR_MAPS = range(0xA0, 0xC0)


def recognises(data: bytes) -> bool:
    """For a file that is not Vex."""
    return is_cbor(data) or any(name in data for name in (b'"pam_version"', b'"source_agent"'))


def read(data: bytes, name: str, trust: Trust) -> tuple[list[Record], bool]:
    """The records, once all of the file is verified, and whether it is signed."""
    envelope = _decode(data)
    sdk = "components" not in envelope
    places = _nodes(envelope, name, sdk=sdk)
    _check_graph(places)
    for where, node in places.items():
        if node.id != pam_entries.content_id(node.fields, sdk=sdk):
            raise NotAuthentic(f"{where} does not have the id of its content")
    root = sdk_root(places.values()) if sdk else digest(canonical(envelope["components"], escaped=False))
    signature = _signature(envelope)
    if root != envelope.get("root_hash") and (signature is not None or envelope.get("root_hash")):
        raise NotAuthentic("the entries do not have the file's root hash, so some were added, dropped or moved")
    signed = trust.check(root, signature)
    return _records(places), signed


def sdk_root(nodes: Iterable[Node]) -> str:
    return digest(canonical(sorted(node.id for node in nodes), escaped=True))


def parents_first(nodes: dict[str, Node]) -> list[Node]:
    graph = {node.id: [each for each in node.links if each in nodes] for node in nodes.values()}
    return [nodes[each] for each in TopologicalSorter(graph).static_order()]


def from_original(original: str, where: str = "") -> Record:
    node = nodes_in(original)[0]
    fields, tags = node.fields, pam_entries.from_tags(node)
    times = (time_in(fields.get(name)) for name in ("timestamp", "created_at"))
    time = min((each for each in times if each is not None), default=None)
    record = Record(node.id, pam_entries.text_of(node), where, time=time, format=FORMAT, original=original)
    record = described(record, tags, ours=True)
    if node.component != "semantic":
        return replace(record, speaker=text_in(fields.get("actor")))
    if "user_id" in tags and NOTE in tags:
        return replace(record, text=text_in(fields.get("object")))
    return replace(record, fact=fact_in(*map(fields.get, ("subject", "predicate", "object"))))


def nodes_in(original: str) -> list[Node]:
    """A record's entry, then the pointers that it cites."""
    return [Node(each["component"], each["entry"]) for each in json.loads(original)]


def is_cbor(data: bytes) -> bool:
    return data.startswith(_MAGIC) or (bool(data) and data[0] in _CBOR_MAPS)


def _check_size(data: bytes) -> None:
    """The file is one value, which must be held whole."""
    smaller = "ask its sender for a file for each subject, or for Vex"
    if len(data) > MOST_BYTES:
        raise TooLarge(f"Nothing was imported: the file is over PAM's limit of {MOST_BYTES >> 20} MiB.", smaller)
    if is_cbor(data):
        too_many = cbor_size.too_many_items(data.removeprefix(_MAGIC), _MOST_VALUES)
    else:
        too_many = too_many_values(data, _MOST_VALUES)
    if too_many:
        raise TooLarge(f"Nothing was imported: the file holds over {_MOST_VALUES:,} values.", smaller)


def _decode(data: bytes) -> Fields:
    _check_size(data)
    try:
        envelope = cbor2.loads(data.removeprefix(_MAGIC)) if is_cbor(data) else json.loads(data)
    except (ValueError, RecursionError, cbor2.CBORError):
        envelope = None
    if not isinstance(envelope, dict) or not _is_json(envelope, len(data)):
        raise NotAuthentic("the file is damaged: it is not one object of plain JSON or CBOR values")
    if str(envelope.get("pam_version", "1.0")).partition(".")[0] != "1":
        raise BadInput("The file is not of version 1 of Portable Agent Memory.", "export it as version 1.0")
    return envelope


def _is_json(value: Any, room: int) -> bool:
    """CBOR has more types, and references, with which a small file could unfold without end."""
    waiting = [(value, 0)]
    while waiting:
        value, depth = waiting.pop()
        room -= len(value) if isinstance(value, str | list | dict) else 0
        if room < 0 or depth > MAX_DEPTH or not _is_plain(value):
            return False
        if isinstance(value, dict | list):
            waiting += ((each, depth + 1) for each in ([*value, *value.values()] if isinstance(value, dict) else value))
    return True


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) for key in value)
    if isinstance(value, int):
        return value.bit_length() <= 4096
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, str | list | None)


def _nodes(envelope: Fields, name: str, *, sdk: bool) -> dict[str, Node]:
    """By their place in the file."""
    components = envelope if sdk else envelope["components"]
    if not sdk and any(map(envelope.get, MOST_ENTRIES)):
        raise NotAuthentic("the file has entries outside 'components', where no signature covers them")
    if not sdk and not (isinstance(components, dict) and components.keys() <= MOST_ENTRIES.keys()):
        raise NotAuthentic("'components' must hold the five components and nothing else")
    places = {}
    for component, most in MOST_ENTRIES.items():
        if not isinstance(listed := components.get(component, []), list):
            raise NotAuthentic(f"'{component}' is not a list")
        if len(listed) > most:
            raise TooLarge(f"The file has {len(listed):,} {component} entries, and the format allows {most:,}.")
        for at, fields in enumerate(listed):
            where = f"{name}: {component}[{at}]"
            if not isinstance(fields, dict) or not pam_entries.is_names([fields.get("id")]):
                raise NotAuthentic(f"{where} has no id")
            if not pam_entries.is_names(fields.get("parent_ids", [])):
                raise NotAuthentic(f"the parents of {where} are not a list of ids")
            places[where] = Node(component, pam_entries.filled(component, fields) if sdk else fields)
    return places


def _check_graph(places: dict[str, Node]) -> None:
    nodes = {node.id: node for node in places.values()}
    for where, node in places.items():
        if not all(parent in nodes for parent in node.fields.get("parent_ids", ())):
            raise NotAuthentic(f"the provenance graph is broken: a parent of {where} is not in the file")
    try:
        parents_first(nodes)
    except CycleError:
        raise NotAuthentic("the provenance graph has a cycle") from None


def _signature(envelope: Fields) -> bytes | None:
    if (text := envelope.get("signature")) in (None, ""):
        return None
    try:
        return bytes.fromhex(str(text).removeprefix("ed25519:"))
    except ValueError:
        raise NotAuthentic("the signature is damaged") from None


def _records(places: dict[str, Node]) -> list[Record]:
    """A pointer is provenance and not memory, so it is kept with each entry that cites it."""
    nodes, named = {node.id: node for node in places.values()}, {node.id: where for where, node in places.items()}
    cited = {each for node in nodes.values() for each in node.links if each in nodes and _is_pointer(nodes[each])}
    records: dict[str, Record] = {}
    for node in parents_first(nodes):
        links = [each for each in dict.fromkeys(node.links) if each in nodes]
        kept = [node, *(nodes[each] for each in links if each in cited)]
        original = json.dumps([{"component": each.component, "entry": each.fields} for each in kept])
        times = (time for each in links if (time := records[each].captured) is not None)
        records[node.id] = replace(from_original(original, named[node.id]), inherited_time=min(times, default=None))
    return sorted((r for r in records.values() if r.id not in cited), key=lambda record: (record.time or 0, record.id))


def _is_pointer(node: Node) -> bool:
    return POINTER in pam_entries.from_tags(node) and not node.links and not pam_entries.text_of(node)
