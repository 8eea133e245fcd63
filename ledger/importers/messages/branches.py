"""Order a tree of messages, and name its side branches."""

from collections import defaultdict
from collections.abc import Iterator, Mapping


def find(parents: Mapping[str, str | None], leaf: str | None = None) -> dict[str, str | None]:
    """Return the first node of each node's side branch, or None if it is on the live thread. Parents come first.

    `parents` lists the nodes in the order in which they were written, with None for the parent of a root.
    The live thread ends at `leaf`, and what lies below that was rewound. Without one, it runs through the last node.
    """
    linked = _bridge_gaps(parents)
    if leaf not in linked:
        return dict(walk(linked, next(reversed(linked), None)))
    live = _ancestors(linked, leaf)
    branches: dict[str, str | None] = {}
    for node, branch in walk(linked, leaf):
        if branch is None and node not in live:
            branch = branches.get(linked[node] or "") or node
        branches[node] = branch
    return branches


def _bridge_gaps(parents: Mapping[str, str | None]) -> dict[str, str | None]:
    """Let the node before a missing parent's first child stand in for it, so that a lost line cuts no thread."""
    stand_ins: dict[str, str | None] = {}
    linked = {}
    previous = None
    for node, parent in parents.items():
        if parent is not None and parent not in parents:
            parent = stand_ins.setdefault(parent, previous)
        linked[node] = parent
        previous = node
    return linked


def walk(parents: Mapping[str, str | None], leaf: str | None) -> Iterator[tuple[str, str | None]]:
    """Yield each node after its parent, with the first node of its side branch, or None if it is on the way to `leaf`.

    Without a known leaf, the last child at each fork is current. Cycles and missing parents lose no node.
    """
    roots = []
    children: dict[str | None, list[str]] = defaultdict(list)
    for node, parent in parents.items():
        if parent in parents:
            children[parent].append(node)
        else:
            roots.append(node)
    current = _ancestors(parents, leaf) or set(roots[-1:])

    seen: set[str] = set()
    for start in [*roots, *parents]:  # A node in a cycle is under no root.
        branch = None if start in current else start
        stack = [(start, branch)]
        while stack:
            node, branch = stack.pop()
            if node in seen:
                continue
            seen.add(node)
            yield node, branch
            unseen = [child for child in children[node] if child not in seen]
            main_child = _main_child(unseen, current)
            for child in reversed(unseen):
                if child == main_child:
                    stack.append((child, branch))
                else:
                    stack.append((child, child))


def _main_child(children: list[str], current: set[str]) -> str | None:
    """Return the child that continues its parent's branch."""
    if not children:
        return None
    for child in children:
        if child in current:
            return child
    return children[-1]


def _ancestors(parents: Mapping[str, str | None], node: str | None) -> set[str]:
    """Return a node and all those above it."""
    ancestors: set[str] = set()
    while node is not None and node in parents and node not in ancestors:
        ancestors.add(node)
        node = parents[node]
    return ancestors
