"""Record events, from a file or from requests. Start with ingest.py."""
