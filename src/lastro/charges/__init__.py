"""Charges: collecting a purchase through outside providers, at most once."""
