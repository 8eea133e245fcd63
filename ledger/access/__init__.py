"""Who may come in, and the record of what they did: tokens, people, the audit trail, and proofs about the log.

Start with audit.py, which reads the trail, and audited_reads.py, which puts reads in it. For who may come in, start
with tokens.py; people.py, labels.py and standing.py build on its table. proofs.py and form_answers.py stand alone, and
store_names.py names the stores in the trail.
"""
