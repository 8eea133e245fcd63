"""Internal. The one Alembic history."""
