"""The benchmark: a scratch server under HTTP load, beside a textbook ledger on the same machine."""
