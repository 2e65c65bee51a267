"""Debit cards: issuing, the vault, authorisation, clearing and disputes."""
