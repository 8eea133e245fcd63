"""The tables, their migrations, and connections to SQLite and PostgreSQL. Start with tables.py."""
