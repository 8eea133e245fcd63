"""What `serve` does unasked.

scheduler.py lists the tasks and repeats them, and due_jobs.py is the one that starts jobs. What is due, and how
replicas agree on who does it, is in repair/upkeep/.
"""
