"""Record events. Start with appending.py, whose append() lists the steps of every append.

Two modules call it, each after it has asked the policy (authorizing.py) and opened a transaction: ingest.py for a
file's batches, and group_commit.py for requests that share a commit. tally.py counts the outcome for both.

Every append uses these, in this order:
- loaded_histories.py and history.py find the events that a history has, and occasions.py chooses the ids of traces.
- admission.py goes through the records. judging.py holds the rules for what is new, and content_matching.py applies
  them to records without ids.
- batch.py chooses segments under class_terms.py, masking.py masks credentials, and writing.py stores the result.
- sharing.py notes whom else a history is about.

These relate a file to the files before it:
- generated_names.py names the chats that have no name, and knows them again when they have grown.
- copies.py keeps out the turns that a file only repeats, with copy_search.py and nearby_turns.py.
- branches.py follows its edits and rollbacks.

These run only in a ledger that began in storage format 1:
- rereading.py deals with what that release made of a file, with former_histories.py and old_readings.py.
- split_sessions.py leaves in place the sessions that it divided among folders.

Two stand apart. late_events.py places what was captured some time ago, and bookmarks.py remembers how far each
watched file has been read.
"""
