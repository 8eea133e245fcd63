"""The pages that `sourcekeep serve` shows to people. A page calls operations, and fills a template with the results.

Start with visits.py, which says who is asking, and then read tokens.py as a short example. site.py lists every module
of pages. The templates are in api/templates/console.
"""
