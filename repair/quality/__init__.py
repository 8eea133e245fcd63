"""Probes, and the gates that a build must pass. Start with gates.py."""
