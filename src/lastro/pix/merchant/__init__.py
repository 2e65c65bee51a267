"""The Banco Central's merchant API (API Pix)."""
