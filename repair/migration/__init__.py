"""Migrations: test a change of models in both directions, cut over to it, and take it back.

A migration lives through plans.py, running.py, cutover.py and observation.py, and ends in rollback.py or closing.py.
Read them in that order. records.py loads a migration from the ledger, and stored.py says what is saved of it.
A run measures with examining.py. comparisons.py, judging.py and deciding.py, which do no I/O, give its result.
As evidence goes, shared_evidence.py and plan_probes.py say what still counts, and rejudging.py whether that passes.
summaries.py shows a migration to its users, and standing.py says where it stands now.
"""
