"""What the chat formats share.

Start at `blocks.py`, which splits one message into events, and `records.py`, which gives those their ids and histories.
`message_lists.py` reads the formats that are plain lists of messages, and `trees.py` those whose chats are trees.
The `otel_` files find messages in traces: start at `otel_traces.py`.
"""
