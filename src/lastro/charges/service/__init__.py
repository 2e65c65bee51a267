"""The use cases of charges."""
