"""Declare, repair, drill and roll back a store. The caller has asked the policy.

repairs.py and drills.py each list their steps in one function, which calls down to the files for single steps. A
repair uses repair_state.py, losses.py, activation.py and dry_runs.py, and a drill uses drill_plans.py and
drill_outcomes.py. differences.py compares two generations. registry.py adds, changes and removes stores.
Start with repairs.py.
"""
