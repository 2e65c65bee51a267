"""Antifraud: limits, rules, models and challenges for every spend, and the search for rings."""
