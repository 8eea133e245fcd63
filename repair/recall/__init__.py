"""What a reader gets of a store. Work across segments happens here, on reading, and is never stored.

Start with views.py, which arranges a store's items with the help of notes_view.py, graph_view.py and overruling.py.
listing.py pages through them, and search.py finds the best for a query, by the scores of ranking.py. context.py frames
the hits for a prompt, and answering.py has a model answer from them.
"""
