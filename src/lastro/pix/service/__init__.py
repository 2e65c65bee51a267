"""The use cases of Pix."""
