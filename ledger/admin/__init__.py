"""Look after a ledger as a whole. Each job has a module, whose first function lists its steps.

Start with creation.py, and then read backups.py and restoring.py, which rests on replaying.py. The keys have their own
three: key_backups.py, key_restoring.py and key_rotation.py. moving.py and upgrading.py change where and how a ledger is
stored.
"""
