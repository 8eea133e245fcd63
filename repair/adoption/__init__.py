"""Adopted stores: memory that something else built, and that we answer for.

Start with adoptions.py, which reads such a store. linking.py links its items to source, adoption_records.py keeps the
outcome, and adopted_items.py lists the links. store_evidence.py surveys any store, with the losses that adoption adds.
"""
