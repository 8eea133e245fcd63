"""Doctor, readiness, metrics and webhooks. Start with conditions.py."""
