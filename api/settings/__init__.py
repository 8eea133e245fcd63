"""Read the settings, and open a ledger from them. Start with settings.py."""
