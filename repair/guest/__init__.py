"""Programs that run in the user's own interpreter. Each stands alone, and imports nothing of Sourcekeep.

runner.py calls a pipeline, and describe.py lists the code that it is made of. The files named replay_*.py are the
built-in pipelines, and each has a function `load`, which takes the user's config and returns the pipeline.
Sourcekeep never imports any of these: repair/pipelines/ starts them.
"""
