"""Stores: what is declared about each, the evidence in its scope, and its generations and past runs.

Start with stores.py. Then, by question:

- What did the user declare? options.py, and schedules.py and cron.py for when drills fall due.
- What decides a store's content? recipes.py.
- What can it be built from? evidence.py.
- What has been built? generations.py. entries.py opens the items, and live_items.py and orphans.py count them.
- What have people changed in it? item_corrections.py.
- What has been proved? runs.py keeps the record of drills and repairs, and proving.py says which of them count.
"""
