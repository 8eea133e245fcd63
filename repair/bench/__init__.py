"""A benchmark that compares memory formats and repairs on generated histories, whose answers are known.

design.py says what is compared, and running.py runs it: start with those two. For each reader and memory, a run makes
the memory (memories.py), searches it (recalling.py) and questions the reader (questioning.py). scoring.py turns the
marks into figures. meter.py holds the run to its limits, and workfolder.py saves its results so that it can go on.
"""
