"""Record events. Start with appending.py, whose append() lists the steps of every append.

Two modules call it, each after it has asked the policy and opened a transaction: ingest.py for a file's batches, and
group_commit.py for requests that share a commit. Below it, judging.py holds the rules for what is new, batch.py
chooses segments, and writing.py stores them.

Three modules relate a file to the files before it. copies.py keeps out the turns that it only repeats, branches.py
follows its edits and rollbacks, and rereading.py deals with what an earlier release made of it.
split_sessions.py leaves in place the sessions that it divided among folders. bookmarks.py remembers how far each
watched file has been read.
"""
