"""Look after a ledger as a whole. Each job has a module, whose first function lists its steps.

Start with creation.py, and then read backups.py and restoring.py, which rests on replaying.py. backup_series.py keeps
the scheduled backups. The keys have their own four: key_backups.py, key_restoring.py, key_rotation.py and
root_wrapping.py. moving.py and upgrading.py change where and how a ledger is stored. A rehearsal restores with
scratch_ledgers.py, and learns of later erasures from later_journal.py.
"""
