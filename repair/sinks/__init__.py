"""Publish a store to a sink, which is a place outside the ledger. Start with publishing.py, which lists the steps.

restoring.py writes an adopted store's copy instead.

rows.py and vectors.py prepare what is sent, and destination.py keeps the ledger's record of where it goes.
sink_list.py shows and removes sinks.

Three files are for Markdown alone. file_changes.py records what people change in such a file, file_watch.py notices
that they have, and recollection.py is for the files that release 0.1.0 wrote.

Purging a sink after a deletion is the ledger's work: see ledger/deletion/.
"""
