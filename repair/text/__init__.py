"""Words and values in a text. Nothing here does I/O or asks a model.

Start with words.py, which splits a text into words and stems. values.py finds codes, dates, amounts and names, with
the expressions in value_patterns.py. scoring.py uses both to decide whether a reply answers a question.
terms.py and scopes.py serve the check of a note against its source, and relative_dates.py works out "next Friday".
"""
