"""Turn source into items, for repairs and drills. The work has three stages, joined by the values in work.py.

1. planning.py says which segments need building, as a `Wanted`.
2. building.py builds them, and hands each result on as a `Built`. Only this stage knows of builders and their units.
3. staging.py writes the results to a generation that is not active yet. A drill keeps them in memory instead.

attempts.py holds the budget and the record of one repair or drill, and sharing.py spreads a repair over several
workers. Start with work.py, then read building.py.
"""
