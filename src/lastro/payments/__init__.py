"""Payments between accounts of this bank, made by a customer."""
