"""The HTTP routes of cards."""
