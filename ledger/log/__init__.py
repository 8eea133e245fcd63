"""The log: a Merkle tree of salted commitments to every event and act. It holds no content.

Start with merkle.py, the tree and its proofs. stored_log.py keeps the tree in the database, checkpoints.py signs its
root, and statements.py signs and checks receipts.
"""
