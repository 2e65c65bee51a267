"""Rings of mule accounts: shared devices, and money that converges."""
