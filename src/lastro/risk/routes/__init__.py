"""The HTTP routes of risk."""
