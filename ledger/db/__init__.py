"""The ledger's database, on SQLite or PostgreSQL.

Start with tables.py, which says what each row is. database.py opens the database and runs transactions, and queries.py
reads and writes rows. What is particular to one database is in sqlite.py and the postgres modules.
"""
