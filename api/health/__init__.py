"""Whether a ledger is well, for people and for machines.

conditions.py finds what needs attention in a tenant, and metrics.py and webhooks.py report that. doctor.py checks the
whole installation and names each fix. readiness.py is the quick check for a load balancer. backup_health.py
tells both conditions.py and doctor.py how the backups stand.
"""
