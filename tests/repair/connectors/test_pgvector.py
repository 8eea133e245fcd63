"""A pgvector table keeps all that its owner has given it."""

import uuid

import pytest

from sourcekeep.ledger.core.sinks import Unanswered
from sourcekeep.plugins import OutsideItem, Row
from sourcekeep.repair.connectors.locations import SinkSpec
from support.mem0s import DIMENSIONS

pytestmark = pytest.mark.sqlite_only


def published(text, dimensions, item_id=None):
    return Row(OutsideItem(item_id or str(uuid.uuid4()), text, "ada", marks=("1.0.0",)), vector=[1.0] * dimensions)


def switch(place, *rows):
    with place.open("publish") as target:
        target.switch(rows, len(rows[0].vector))


def indexes(postgres, table):
    definitions = postgres.sql("SELECT indexdef FROM pg_indexes WHERE tablename = %s", table)
    return sorted(definition.partition(" USING ")[2] for (definition,) in definitions)


def belongings(postgres, table):
    rights = postgres.sql("SELECT oid, relowner, relacl::text FROM pg_class WHERE relname = %s", table)
    constraints = postgres.sql("SELECT conname FROM pg_constraint WHERE conrelid = to_regclass(%s) ORDER BY 1", table)
    return rights, constraints, indexes(postgres, table)


def test_a_new_table_has_the_indexes_of_one_that_mem0_made(mem0_place, postgres):
    theirs, ours, wide = (mem0_place("pgvector") for _ in range(3))
    with theirs.mem0() as memory:
        memory.add("Tea", user_id="ada", infer=False)
    switch(ours, published("Tea", DIMENSIONS))
    switch(wide, published("Tea", 3072))

    mem0s = indexes(postgres, theirs.settings["table"])
    assert [index.split()[0] for index in mem0s] == ["btree", "gin", "hnsw"]
    assert indexes(postgres, ours.settings["table"]) == mem0s
    assert indexes(postgres, wide.settings["table"]) == mem0s[:2]  # HNSW takes no vectors so long.


@pytest.mark.parametrize("vector_type", ["vector", "halfvec"])
def test_a_switch_keeps_indexes_constraints_owner_and_grants_also_in_a_new_space(mem0_place, postgres, vector_type):
    place = mem0_place("pgvector")
    table = place.settings["table"]
    postgres.sql(f"""
        CREATE EXTENSION IF NOT EXISTS vector;
        CREATE TABLE {table} (id uuid PRIMARY KEY, vector {vector_type}(3), payload jsonb CHECK (payload ? 'data'));
        CREATE INDEX ON {table} USING hnsw (vector {vector_type}_l2_ops) WITH (m = 8);
        CREATE INDEX ON {table} ((payload ->> 'user_id'));
        CREATE ROLE {table}_owner;
        ALTER TABLE {table} OWNER TO {table}_owner;
        GRANT SELECT ON {table} TO PUBLIC""")
    before = belongings(postgres, table)
    kept_id = str(uuid.uuid4())

    switch(place, published("Tea", 3, kept_id), published("Juice", 3))
    switch(place, published("Milk", 5, kept_id))
    with pytest.raises(Unanswered, match=r"5000 dimensions .*hnsw"):
        switch(place, published("Water", 5000))

    assert belongings(postgres, table) == before
    assert [item.text for item in place.held()] == ["Milk"]


def test_a_row_that_is_written_again_keeps_its_other_columns_and_what_refers_to_it(mem0_place, postgres):
    place = mem0_place("pgvector")
    table = place.settings["table"]
    first = published("Tea", 3)
    switch(place, first)
    postgres.sql(f"""
        ALTER TABLE {table} ADD pinned boolean NOT NULL DEFAULT false;
        UPDATE {table} SET pinned = true;
        CREATE TABLE {table}_votes (memory uuid REFERENCES {table} ON DELETE CASCADE);
        INSERT INTO {table}_votes SELECT id FROM {table}""")

    switch(place, published("Milk", 3, first.item.id), published("Juice", 3))

    rows = postgres.sql(f"SELECT payload ->> 'data', pinned FROM {table} ORDER BY 1")
    assert rows == [("Juice", False), ("Milk", True)]
    assert postgres.sql(f"SELECT memory::text FROM {table}_votes") == [(first.item.id,)]


def test_behind_a_pooler_no_setting_is_left_for_the_owners_programs(pgbouncer, postgres):
    url = pgbouncer.new_database()
    place = SinkSpec(kind="pgvector", url=url, table="memories")
    with place.open("publish", "It") as target:
        target.switch([published("Tea", DIMENSIONS)], DIMENSIONS)
    with place.open("read", "It") as target:
        assert [item.text for item in target.held()] == ["Tea"]

    settings = "SELECT current_setting('row_security'), current_setting('statement_timeout')"
    assert postgres.sql(settings, url=url) == [("on", "0")]
