"""Connectors: the code that reads, writes and purges each kind of place outside the ledger.

A place is *adopted* if we answer for it, and a *sink* if we publish to it. Start with `Connector` in sdk/plugins.py,
which says what a connector must offer, and then locations.py, which holds a place's settings and opens it.

kinds/ has one module for each built-in kind, and registry.py finds those and the plug-ins. The other modules here do
the work of the larger kinds, or are shared between them.

To add a connector for the kind `my-store`:

1. Write `kinds/my_store.py`, with a `CONNECTOR` that declares its address, its settings and how it is detected. A store
   of vectors can use payloads.py and checks.py, and a text file can extend `TextFile`.
2. If it needs a library, declare an extra named `my-store` in pyproject.toml, and import the library only inside
   `connect`. A user who lacks it is told to install that extra.
3. Describe it in docs/connectors.md. An adopted store is rebuilt as notes unless repair/operations/registry.py names
   another default for its kind.
"""
