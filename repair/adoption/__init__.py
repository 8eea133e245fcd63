"""Adopted stores: memory that something else built, and that we answer for.

Start with adoptions.py, which reads such a store. linking.py links its items to source, adoption_records.py keeps the
outcome, and adopted_items.py lists the links. store_evidence.py surveys any store, with the losses that adoption adds.

The copy is written by copying.py, where copy_homes.py says, and read by copies.py. For erasure, leftovers.py counts
what the store still holds, and own_sinks.py lets a purge reach it. sightings.py dates the items that give no time.
"""
