"""Read the exports of chat apps in which each chat is a tree: an edit or a retry is a sibling of what it replaces."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sourcekeep.ledger.histories.event_records import Origin, Record
from sourcekeep.ledger.importers.fields import Json, JsonObject, also_about, as_object, name_of
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import branches, repeats
from sourcekeep.ledger.importers.messages.blocks import Turn
from sourcekeep.ledger.importers.messages.records import (
    Entry,
    assign_history,
    draft_records,
    drop_empty,
    list_entries,
    read_or_skip,
)
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_SEVERAL_ACCOUNTS = (
    "An export holds the chats of several accounts, and they are all filed under one subject."
    " To keep them apart, pass --subject-field user_id."
)


@dataclass(frozen=True)
class Node:
    """One message, and its place in its chat."""

    id: str
    parent: str | None
    time: Json
    message: Json
    former_id: str | None = None  # what an earlier release called it


@dataclass(frozen=True)
class Tree:
    """One chat."""

    name: str | None
    nodes: list[Node]
    details: JsonObject  # the object that describes the chat, and may name its subject
    began: Json = None
    leaf: str | None = None  # Where the app names none, the newest message ends the live thread.


@dataclass(frozen=True)
class ChatApp:
    """An app's export, defined by how it finds the tree in one chat, and the turns in one message."""

    format: str
    tree_of: Callable[[JsonObject], Tree]
    turns_of: Callable[[JsonObject], list[Turn]]

    def read(self, values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
        """Yield the records of one file, a chat at a time."""
        accounts: dict[str, str] = {}  # by subject
        for entry in list_entries(values, "conversations"):
            yield from read_or_skip(entry.where, self._read_chat, entry, options, accounts)

    def _read_chat(self, entry: Entry, options: Options, accounts: dict[str, str]) -> Iterable[Record | Skipped]:
        tree = self.tree_of(as_object(entry.data))
        if not tree.nodes:
            return []
        scopes = (tree.details, entry.data, entry.container)
        subject = options.subject_of(*scopes)
        account = name_of(tree.details.get("user_id"), "user_id")
        if account and accounts.setdefault(subject, account) != account:
            options.warn(_SEVERAL_ACCOUNTS)

        records = list(self._read_tree(entry.where, tree, options))
        first = tree.nodes[0]
        seed = [first.id, first.time]
        if not first.time:  # An id alone may be a mere number, which other chats have too.
            seed += [tree.began, as_object(first.message).get("content")]
        assigned = assign_history(records, subject, tree.name, seed=seed, others=also_about(*scopes))
        return repeats.as_whole_chat(assigned)

    def _read_tree(self, where: str, tree: Tree, options: Options) -> Iterator[Record | Skipped]:
        nodes = _by_id(tree.nodes)
        times = {key: options.logged_time(node.time or None) for key, node in nodes.items()}
        stated_times = [time for time in times.values() if time is not None]
        chat_time = options.logged_time(tree.began or None) or min(stated_times, default=None)

        written = list(nodes)
        if len(stated_times) == len(nodes):
            written.sort(key=lambda key: times[key] or 0)
        parents = {key: nodes[key].parent for key in written}

        def read_node(place: str, key: str, branch: str | None) -> Iterator[Record]:
            node = nodes[key]
            if not isinstance(node.message, dict):
                raise ValueError("the message is not a JSON object")
            turns = drop_empty(self.turns_of(node.message))
            for record in draft_records(
                place, turns, key, time=times[key], format=self.format, branch=branch, chat_time=chat_time
            ):
                if node.former_id:
                    part = str(record.id).removeprefix(key)
                    record.origin = Origin(former_id=node.former_id + part)
                yield record

        numbers = {key: number for number, key in enumerate(nodes, 1)}
        for key, branch in branches.find(parents, tree.leaf).items():
            place = f"{where}, message {numbers[key]}"
            yield from read_or_skip(place, read_node, place, key, branch)


def _by_id(nodes: list[Node]) -> dict[str, Node]:
    """Return each node once. An id that comes again with another message is numbered."""
    by_id: dict[str, Node] = {}
    versions: dict[str, int] = {}
    for node in nodes:
        earlier = by_id.setdefault(node.id, node)
        if earlier.message != node.message:
            versions[node.id] = versions.get(node.id, 1) + 1
            by_id[f"{node.id}~{versions[node.id]}"] = node
    return by_id
