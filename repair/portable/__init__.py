"""Move a store's items out to a signed file, or in from one. The file formats themselves are in repair/formats/.

An export starts in exporting.py, reads with store_entries.py and converts with export_records.py.
export_files.py puts it on disk.
An import starts in importing.py. admission.py gives its records their segments, and lets in nothing that
history_states.py says was deleted.
"""
