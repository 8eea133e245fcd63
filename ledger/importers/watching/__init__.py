"""Read a file again and again while another program writes it.

Start at `changed_files.py`, which reads what has changed in one file. `log_ends.py` finds how much of a file is written
whole. `resuming.py` reads only the new lines of a log, and `log_rules.py` says for each format when that is safe.
"""
