"""An open ledger: its transactions, the rows that it guards, and the gate that asks its policy.

Start with Ledger.write in ledger.py, which gives the order of every write. Then read guarded.py for how rows are
authenticated, and gate.py for how a caller gets a permit. Below those lie custody.py, with the keys and journals, and
snapshot.py, with one view of the database. shared_commits.py lets threads share a write.
"""
