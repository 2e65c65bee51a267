"""HTTP: one route declaration yields validation, authorisation, idempotency and OpenAPI."""
