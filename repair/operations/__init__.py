"""Declare, repair, drill and roll back a store. Start with repairs.py."""
