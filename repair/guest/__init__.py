"""Programs that run in the user's own interpreter. Each stands alone, and imports nothing of Sourcekeep.

runner.py calls a pipeline, and describe.py lists the code that it is made of. The files named replay_*.py are the
built-in pipelines. Sourcekeep never imports any of these: repair/pipelines/ starts them.
"""
