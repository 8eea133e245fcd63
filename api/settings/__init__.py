"""Read the settings, and open a ledger from them.

schema.py says what sourcekeep.toml may hold, and settings.py finds and reads it. wiring.py puts the parts together
into a Service, which is what operations run on. Start there. declared_stores.py reads the [stores] tables for `apply`.
"""
