"""Check every sealed value, commitment and checkpoint, and say which command mends each fault.

Start with verify.py, which lists the checks. They are in log_checks.py, row_checks.py and item_checks.py.
signed_documents.py checks what a user has kept outside the ledger: a receipt or a checkpoint.
"""
