"""The built-in kinds of place. Each module is named after its kind, and declares it as `CONNECTOR`.

A module is imported whenever the settings name its kind. So it imports an optional library only inside `connect`.
vmig.py is the smallest.
"""

HISTORY_DB_MEANING = (
    "The `history.db` of mem0, which a purge also reaches. An empty text leaves it alone. "
    "Default: a file of that name inside or beside a local folder."
)
