"""Writers, embedders and rerankers, local and remote, and the budget that limits their calls.

Start with protocols.py, which says what a model must do. catalogue.py opens the back end that a ModelSpec (specs.py)
names, and calls.py calls it within a Budget (budget.py). For a hosted model, server_client.py sends the requests,
server_replies.py and server_errors.py read what comes back, and lessons.py keeps what a job has learnt from that.
"""
