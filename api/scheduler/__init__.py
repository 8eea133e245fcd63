"""What `serve` does unasked.

scheduler.py lists the tasks and repeats them, due_jobs.py starts jobs, verdict_looks.py records verdicts, and
scheduled_backups.py makes and rehearses backups. watches.py looks at the watched folders.
What is due, and how replicas agree on who does it, is in repair/upkeep/.
"""
