"""Builders turn the events of one segment into items: notes, facts or vectors.

Start with protocol.py, which says what the engine asks of a builder, and items.py, which says what it gets back.
The builders are in notes.py, kg.py and embeddings.py. Those that use a writer cut the events into sentences
(passages.py), send them in chunks (asking.py), and keep only what the sentences bear out (grounding.py).
"""
