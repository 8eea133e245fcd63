"""Pipelines: the user's own code, which takes a writer's place and turns one subject's history into items.

Start with replaying.py, which replays one subject. batches.py prepares what the pipeline is shown, and yielded.py
checks what it gives back. process.py starts it, specs.py has its settings, and identity.py its fingerprint.
The code that runs on the other side is in repair/guest/, and the proxy to its models is repair/models/meter.py.
"""
