"""The ledger's use cases: plain calls on a draft, which other contexts share, and the commands behind its routes."""
