"""The Merkle log, its signed checkpoints, and the signed statements in it. Start with merkle.py."""
