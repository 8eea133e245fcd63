"""Show events and histories to a caller who may read them, and put each read in the audit trail.

Start with opening.py, which says which events may be shown, and decrypts them. event_listing.py and
history_listing.py list them by the page, and provenance.py follows an item back to its source.
subject_listing.py finds people, and people.py describes one of them.
"""
