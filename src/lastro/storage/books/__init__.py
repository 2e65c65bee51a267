"""Checking the books: the chain, the record and the projections, on demand and all the time."""
