"""Memory stores outside the ledger, which are published to as sinks or read as adopted stores."""
