"""Small parts that every other folder uses: time, files, S3, text, locks, waits and processes.

None reads a ledger's data. Each module can be read alone, except locks.py: read leases.py first, which sets the limits
of every wait.
"""
