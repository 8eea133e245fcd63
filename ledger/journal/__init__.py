"""The permanent journal beside the keys, which a restore replays so that what is gone stays gone.

Start with journal.py, which decides what is recorded and seals it. journal_file.py and vault_journal.py only store
the sealed entries.
"""
