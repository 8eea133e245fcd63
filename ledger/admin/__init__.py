"""Create, back up, restore, upgrade and move a ledger. Start with creation.py."""
