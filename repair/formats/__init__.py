"""The file formats of portable memory: Vex (`.vmig.jsonl`) and Portable Agent Memory (PAM, `.pam`).

Both are read into, and written from, the `Record` of records.py. Start with detection.py, which picks the format and
verifies a file. vex.py and pam.py hold each format's checks, and trust.py decides whose signature counts.
pam_access.py decides what PAM's capability tokens allow. vex_writer.py and pam_writer.py write signed files.
Nothing here touches a store: that is the job of portable/.
"""
