"""Importers turn users' files into records for `ledger.ingest`.

Start at `files.py`, which opens files, folders, pipes and archives. `detection.py` chooses each file's format from
`registry.py`, which holds the built-in formats of `formats/` and the installed plug-ins. `messages/` is what the chat
formats share, `tables.py` reads CSV, and `native.py` reads our own format, which is also what plug-ins yield.
`misreads.py` tells when a file was not understood, and `mapping.py` reads any JSON as the user describes it.
`reading_apart.py` does all this in a second process.
`databases.py` and `postgres_databases.py` open other programs' databases. `watching/` reads files that
are still being written.
"""
