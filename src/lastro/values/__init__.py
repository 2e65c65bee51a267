"""Money, ids, time and errors. Nothing here does I/O."""
