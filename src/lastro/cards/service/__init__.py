"""The use cases of cards."""
