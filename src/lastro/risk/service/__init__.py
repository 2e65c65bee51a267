"""The use cases of risk, other than the spend itself."""
