"""Connectors: the code that reads, writes and purges each kind of place outside the ledger.

A place is *adopted* if we answer for it, and a *sink* if we publish to it. Start with protocol.py, which says what a
connector must offer, and then locations.py, which holds a place's settings and opens it.

Each connector is one module, named after its kind. vmig.py and mem0_history.py only read. qdrant.py, pgvector.py,
markdown.py and mcp_memory.py also write and purge.

To add a connector for the kind `my-store`:

1. Write `my_store.py` here, with the function `connect` that protocol.py describes. vmig.py is the smallest example,
   and qdrant.py the smallest sink. A store of vectors can use payloads.py, and a text file can extend `TextFile`.
2. In locations.py, add the kind to `SinkKind` if it can be published to, and otherwise to `PlaceKind`. Add it to
   `KINDS_WITH_VECTORS` if it is a sink that holds vectors, and to `_ADDRESS_FIELDS` if it is not found by `path` alone.
3. Teach detection.py to recognise it, and add it to the choices of `--format` in api/cli/outside.py. An adopted store
   is rebuilt as notes unless repair/operations/registry.py names another default for its kind.
4. If it needs a library, declare an extra named `my-store` in pyproject.toml. A connector is imported only when its
   place is opened, and a user who lacks the library is told to install that extra.
"""
