"""Erasure, expiry, holds and receipts. Start with `erase` in erasure.py, and then `sweep` in sweeping.py.

Deleting is destroying keys, and only key_destruction.py destroys any. Every deletion takes the same six steps:

1. Decide what goes, and commit to it    erasure_plans.py or expiry.py, plans.py, committing.py
2. Write the journal                     shredding.py
3. Destroy the keys                      shredding.py, key_destruction.py
4. Remove the rows                       shredding.py, condemned_rows.py
5. Purge the sinks and the key backup    purging.py, reaches.py, sink_marks.py, key_copies.py
6. Read back, and sign the receipt       receipts.py, signing.py

The rest is about what can block a deletion (holds.py, deferred_erasures.py), how one is taken up again (resuming.py),
whom else it reaches (linking.py, other_people.py), erasing many at once (list_erasure.py, list_plans.py),
what an agent may ask for (erasure_requests.py, unnamed_erasure.py, withdrawals.py), and what moves a deadline
(retention.py, clock_jumps.py).
"""
