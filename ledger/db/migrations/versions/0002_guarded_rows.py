"""The tables of format 2. This needs no keys; ledger/admin/upgrading.py then fills in whatever does."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

# The tables that format 2 guards, grouped by how format 1 protected them.
_JOURNALED_BEFORE = ("segments", "tombstones", "holds", "deletions", "erasure_requests", "sinks", "tokens")
_JOURNALED_WITHOUT_INDEX = ("tenants", "disclosures", "policies")
_DIGESTED_BEFORE = ("stores", "generations", "runs", "migration_plans")
_UNGUARDED_BEFORE = ("adoptions", "damage")


def upgrade() -> None:
    """Change the tables of format 1 into those of format 2."""
    _guard_tables()
    _change_state()
    _add_columns()
    _add_tables()
    _tie_jobs_to_stores()
    _add_form_answers()
    _add_waiting_pieces()
    _add_watches()
    _add_backups()
    _add_spending()
    _add_verdict_spans()
    _widen_indexes()


def _tie_jobs_to_stores() -> None:
    _add("jobs", "store_id", sa.String(), "''")
    its_store = "SELECT id FROM stores WHERE tenant = jobs.tenant AND name = jobs.store"
    # One that had ended before today's store was added belongs to an earlier store of that name.
    is_its_own = "jobs.state IN ('queued', 'running') OR created <= jobs.created"
    op.execute(f"UPDATE jobs SET store_id = coalesce(({its_store} AND ({is_its_own})), '')")


def _add_form_answers() -> None:
    op.create_table(
        "form_answers",
        sa.Column("id", sa.LargeBinary(), primary_key=True),
        sa.Column("expires", sa.Double(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
    )


def _add_waiting_pieces() -> None:
    op.create_table(
        "waiting_pieces",
        sa.Column("trace", sa.LargeBinary(), primary_key=True),
        sa.Column("part", sa.Integer(), primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("subject", sa.LargeBinary(), nullable=False),
        sa.Column("folded", sa.LargeBinary(), nullable=False),
        sa.Column("history", sa.LargeBinary(), nullable=False),
        sa.Column("due", sa.Double(), nullable=False),
        sa.Column("key_number", sa.BigInteger(), nullable=False),
        sa.Column("sealed_key", sa.LargeBinary(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
    )
    op.create_index("ix_waiting_pieces_due", "waiting_pieces", ["due"])
    op.create_index("ix_segments_named", "segments", ["name", "subject"])


def _add_watches() -> None:
    op.create_table(
        "watches",
        sa.Column("name", sa.String(), primary_key=True),
        sa.Column("time", sa.Double(), nullable=False),
        sa.Column("files", sa.Integer(), nullable=False),
        sa.Column("unreadable", sa.Integer(), nullable=False),
        sa.Column("failure", sa.String(), nullable=False),
    )
    op.create_table(
        "watched_files",
        sa.Column("watch", sa.String(), primary_key=True),
        sa.Column("file", sa.LargeBinary(), primary_key=True),
        sa.Column("stamp", sa.LargeBinary(), nullable=False),
        sa.Column("unreadable", sa.Boolean(), nullable=False),
        sa.Column("waits", sa.Boolean(), nullable=False),
        sa.Column("format", sa.String(), nullable=False),
        sa.Column("read_to", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.LargeBinary(), nullable=False),
        sa.Column("last", sa.LargeBinary(), nullable=False),
    )


def _add_backups() -> None:
    op.create_table(
        "backups",
        sa.Column("kind", sa.String(), primary_key=True),
        sa.Column("made", sa.Double()),
        sa.Column("file", sa.String()),
        sa.Column("failure", sa.String()),
    )


def _add_spending() -> None:
    _create_guarded(
        "month_spending",
        sa.Column("month", sa.String(), primary_key=True),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("usd", sa.Double(), nullable=False),
        sa.Column("refused_tokens", sa.BigInteger(), nullable=False),
        sa.Column("refused_usd", sa.Double(), nullable=False),
    )
    _create_guarded(
        "hour_spending",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("hour", sa.BigInteger(), nullable=False),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("store", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("usd", sa.Double(), nullable=False),
        sa.Column("priced", sa.Boolean(), nullable=False),
        sa.Column("last_charged", sa.Double(), nullable=False),
    )
    op.create_index("ix_hour_spending_hour", "hour_spending", ["hour"])


def _add_verdict_spans() -> None:
    _create_guarded(
        "verdict_spans",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True, autoincrement=False),
        sa.Column("tenant", sa.String(), nullable=False),
        sa.Column("store", sa.String(), nullable=False),
        sa.Column("status", sa.String(), nullable=False),
        sa.Column("reasons", sa.JSON(), nullable=False),
        sa.Column("began", sa.Double(), nullable=False),
        sa.Column("ended", sa.Double(), nullable=False),
        sa.Column("log_origin", sa.String(), nullable=False),
        sa.Column("log_size", sa.BigInteger(), nullable=False),
    )
    op.create_index("ix_verdict_spans_of_store", "verdict_spans", ["store", "id"])


def _add_columns() -> None:
    _add("tenants", "segment_versions", sa.BigInteger(), "0")
    _add("tenants", "version_parts", sa.LargeBinary(), _no_bytes())
    _add("tenants", "closed", sa.String(), "''")
    op.create_index("ix_holds_released", "holds", ["released"])
    _add("segments", "folded", sa.LargeBinary(), _no_bytes())
    _add("segments", "others_folded", sa.LargeBinary(), _no_bytes())
    op.create_index("ix_segments_folded", "segments", ["folded"])
    _add("segments", "withdrawn", sa.String(), "'0'")
    _add("segments", "abandoned", sa.String(), "'0'")
    _add("segments", "erased_at", sa.Double(), "0")
    _add("segments", "draws_until", sa.BigInteger(), "0")
    _add("segments", "pool_revision", sa.Integer(), "0")
    _add("segments", "pool_floor", sa.Integer(), "0")
    op.add_column("memory", sa.Column("pool", sa.Integer(), nullable=True))
    _add("sinks", "holds", sa.String(), "''")
    _add("sinks", "partly_purged", sa.Boolean(), "false")
    _add("tokens", "all_tenants", sa.Boolean(), "false")
    _add("tokens", "sign_outs", sa.Integer(), "0")
    _add("tokens", "label", sa.LargeBinary(), _no_bytes())
    _add("tokens", "issued", sa.Double(), "0")
    _add("erasure_requests", "deleted", sa.Double(), "0")
    _add("erasure_requests", "family", sa.LargeBinary(), _no_bytes())
    _add("erasure_requests", "folded", sa.LargeBinary(), _no_bytes())
    op.drop_column("stores", "runs")
    _add("stores", "runs", sa.JSON(), "'{}'")
    _add("generations", "rejected", sa.Boolean(), "false")
    _add("generations", "dropped_orphans", sa.Boolean(), "false")


def _add_tables() -> None:
    _create_guarded("removals", sa.Column("id", sa.String(), primary_key=True))
    _create_guarded(
        "held_subjects",
        sa.Column("subject", sa.LargeBinary(), primary_key=True),
        sa.Column("holds", sa.JSON(), nullable=False),
    )
    _create_guarded(
        "links",
        sa.Column("subject", sa.String(), primary_key=True),
        sa.Column("tenant", sa.String(), nullable=False, index=True),
        sa.Column("person", sa.JSON(), nullable=False),
        sa.Column("key", sa.BigInteger(), nullable=False),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.Column("erasure", sa.String(), nullable=False, index=True),
    )
    _create_guarded(
        "condemned_link_keys",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True, autoincrement=False),
    )

    _create_guarded(
        "accepted_losses",
        sa.Column("id", sa.String(), primary_key=True),
        sa.Column("store", sa.String(), nullable=False),
        sa.Column("losses", sa.JSON(), nullable=False),
    )
    _create_guarded(
        "totals",
        sa.Column("store", sa.String(), primary_key=True),
        sa.Column("root", sa.String(), nullable=False),
        sa.Column("basis", sa.String(), nullable=False),
        sa.Column("generation", sa.BigInteger(), nullable=True),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("outdated", sa.JSON(), nullable=False),
        sa.Column("items_doubted", sa.Boolean(), nullable=False),
    )
    op.create_table(
        "pages",
        sa.Column("owner", sa.String(), primary_key=True),
        sa.Column("digest", sa.String(), primary_key=True),
        sa.Column("body", sa.LargeBinary(), nullable=False),
    )


def _widen_indexes() -> None:
    """A store that is refreshed every second has many generations and jobs, of which few are ever wanted."""
    op.create_index("ix_memory_of_store", "memory", ["store", "segment"])
    op.drop_index("ix_generations_store", "generations")
    op.create_index("ix_generations_numbered", "generations", ["store", "number"])
    op.create_index("ix_generations_unpruned", "generations", ["store", "pruned"])
    op.drop_index("ix_jobs_schedule", "jobs")
    op.create_index("ix_jobs_scheduled", "jobs", ["schedule", "created"])
    op.create_index("ix_jobs_created", "jobs", ["created"])


def _create_guarded(table: str, *columns: sa.Column[Any]) -> None:
    op.create_table(
        table,
        sa.Column("changed", sa.BigInteger(), nullable=False),
        sa.Column("mac", sa.LargeBinary(), nullable=False),
        *columns,
    )
    op.create_index(f"ix_{table}_changed", table, ["changed"])


def _guard_tables() -> None:
    """Give every guarded table the columns `mac` and `changed`."""
    op.drop_column("policies", "digest")
    for table in (*_JOURNALED_BEFORE, *_JOURNALED_WITHOUT_INDEX, *_UNGUARDED_BEFORE):
        _add(table, "mac", sa.LargeBinary(), _no_bytes())
    for table in _DIGESTED_BEFORE:
        op.alter_column(table, "digest", new_column_name="mac")  # the old digest stays there until it is checked
    for table in (*_DIGESTED_BEFORE, *_UNGUARDED_BEFORE):
        _add(table, "changed", sa.BigInteger(), "0")
    for table in (*_JOURNALED_WITHOUT_INDEX, *_DIGESTED_BEFORE, *_UNGUARDED_BEFORE):
        op.create_index(f"ix_{table}_changed", table, ["changed"])


def _change_state() -> None:
    """Record the storage format in the state, and turn its one boot into a list of boots."""
    _add("state", "format", sa.Integer(), "1")
    _add("state", "clock_version", sa.BigInteger(), "0")
    _add("state", "key_revision", sa.BigInteger(), "0")
    _add("state", "upgraded_through", sa.BigInteger(), "0")
    _add("state", "boots", sa.JSON(), "'{}'")
    op.execute("UPDATE state SET clock_version = version")
    last_boot = op.get_bind().execute(sa.text("SELECT boot, clock - uptime AS began FROM state")).first()
    if last_boot and last_boot.boot:
        state = sa.table("state", sa.column("boots", sa.JSON()))
        boots = {last_boot.boot: [last_boot.began, True]}
        op.execute(state.update().values(boots=boots))
    # Without these, a server of the earlier release that is still running can write no more.
    op.drop_column("state", "boot")
    op.drop_column("state", "uptime")


def _add(table: str, name: str, column_type: sa.types.TypeEngine[Any], default: str) -> None:
    """Add a column that cannot be null. `default` is the SQL for its value in the rows that exist."""
    column = sa.Column(name, column_type, nullable=False, server_default=sa.text(default))
    op.add_column(table, column)


def _no_bytes() -> str:
    """Return the SQL for an empty string of bytes."""
    if op.get_bind().dialect.name == "sqlite":
        return "x''"
    return "''"
