"""Results as people read them: what happened, why, and what to do next.

Each `*_text.py` words the results of one topic for a terminal, with the pieces in layout.py. pages.py fills the HTML
templates. Start with verdict_text.py.

The command line loads the text modules when it starts, so they import the ledger's types only for the type checker.
"""
