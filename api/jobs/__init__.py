"""Repairs, drills and other long work in the background.

Fronts call job_operations.py. jobs.py stores a job and hands it to a runner: the server's own threads (job_threads.py),
or Temporal (temporal.py, workflow.py and worker.py). Either way job_running.py then runs it. Start with jobs.py. The
stored side is in repair/upkeep/.
"""
