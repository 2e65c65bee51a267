"""Lastro's own Pix routes."""
