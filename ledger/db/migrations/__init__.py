"""The one Alembic history of the ledger's tables. database.upgrade() runs the migrations in versions/."""
