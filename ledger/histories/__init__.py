"""What the ledger keeps of histories: segments, the events in them, and the memory derived from them.

Start with segment_state.py, which says what a segment is and which of its events count. segments.py, events.py and
memory.py store and load the three things. Nothing here asks the policy for access, so callers must have done so.
"""
