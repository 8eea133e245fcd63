"""What servers and workers keep in the ledger about their background work: jobs, ticks and alerts.

Replicas share nothing but the ledger, so this is how they agree on who does what. No row and no SQL passes from here to
api/. Start with job_rows.py for the life of a job, and with timetable.py for when one falls due.
"""
