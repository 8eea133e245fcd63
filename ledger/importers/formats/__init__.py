"""The built-in formats, one to a file. `locomo.py` is a short one to start from.

To add a format, add a file that defines `FORMAT`: a `JsonFormat`, a `DatabaseFormat`, or else a `StreamFormat`.
All are in `format_types.py`. The registry finds the file, so nothing else needs an edit.

A file whose name begins with an underscore defines no format. It is a part of one, and builds on other formats.
"""
