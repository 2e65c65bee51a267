"""Administration of API keys, flags and encryption, and the audit log."""
