"""Closing the day: a São Paulo day's trial balance, cover and open gaps, recorded in the log."""
