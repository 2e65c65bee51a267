"""One queue for everything that needs a person."""
