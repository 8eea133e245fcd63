"""An open ledger, its transactions and its guarded rows. Start with ledger.py."""
