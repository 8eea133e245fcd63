"""Judge whether a build is good enough to be activated, or to count as a passed drill.

gates.py has the checks, as pure functions. grading.py runs them on the subjects that samples.py keeps, with the
measurements of measures.py, yields.py and index_checks.py. A probe (probe.py) is generated from the source, or is a
user's own and is stored (stored_probes.py), perhaps with tags (tags.py). fidelity.py compares an adopted store with a
rebuild. Start with gates.py.
"""
