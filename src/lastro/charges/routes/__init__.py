"""The routes of charges, of providers and of the payer's page."""
