"""Time, files, text, locks and waits: what every other folder uses, and nothing that knows of a ledger."""
