"""Files: statements going out as CSV, OFX and a printable page, and another ledger coming in."""
