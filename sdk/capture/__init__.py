"""Record events from inside an agent, and get them to the server. Start with capture.py.

An entry is an event, an erasure request, an amendment or a gap. It passes these files in turn:
recorder.py builds it, outbox.py seals it (envelopes.py) and keeps it on disk (spool.py),
worker.py decides when to send, sender.py decides what to send, and delivery.py makes the request.
"""
