"""Webhooks: the public log, delivered at least once, following Standard Webhooks."""
