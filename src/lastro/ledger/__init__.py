"""The double-entry ledger. It knows no Pix, card or customer."""
