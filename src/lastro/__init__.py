"""Lastro: the open core of a Brazilian digital bank."""
