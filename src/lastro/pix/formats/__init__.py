"""The Banco Central's formats. Nothing here does I/O."""
