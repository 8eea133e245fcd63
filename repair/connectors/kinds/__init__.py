"""The built-in kinds of place. Each module is named after its kind, and declares it as `CONNECTOR`.

A module is imported whenever the settings name its kind. So it imports an optional library only inside `connect`.
vmig.py is the smallest.
"""
