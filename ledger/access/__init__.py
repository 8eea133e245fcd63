"""Who may come in, and the record of what they did: bearer tokens, the audit trail, and proofs about the log.

Start with audit.py, which reads the trail, and audited_reads.py, which puts reads in it. tokens.py and proofs.py each
stand alone.
"""
