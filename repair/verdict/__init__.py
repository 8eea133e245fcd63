"""The verdict: whether a store can be rebuilt from source.

To follow one, read `recoverable` in recoverability.py. It lists the steps, and calls on these in turn:

- running_totals.py brings the store's totals up to date. totals.py says what they are, and counting.py counts them.
- gathering.py collects the facts, with faults.py for those that concern the whole ledger.
- verdict.py decides. Start there if you have a reason's code: its docstring names the function that gives each.
- reporting.py puts the answer together, with the next step that advice.py suggests.

loss_acceptance.py says which losses count against a generation. by_subject.py gives a verdict for each subject,
previews.py says how a deletion would change verdicts, and totals_check.py is what `verify` asks of the totals.
spans.py keeps the record of past verdicts.
"""
