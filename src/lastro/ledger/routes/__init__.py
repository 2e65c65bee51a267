"""The back-office routes. They obey account status and funds, and skip risk checks."""
