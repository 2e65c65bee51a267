"""Metrics and traces: what the bank tells the systems that watch it."""
