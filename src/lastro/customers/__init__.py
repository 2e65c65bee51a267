"""People and companies: onboarding, KYC and privacy."""
