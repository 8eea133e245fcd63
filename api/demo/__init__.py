"""`sourcekeep demo`: the product on invented support tickets, in a ledger that is deleted afterwards.

tour.py prints the main job step by step, so start there. demo_console.py serves the console instead. Both build on
sandbox.py, and their data is in api/data.
"""
