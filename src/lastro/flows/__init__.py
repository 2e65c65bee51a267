"""The one runner for whatever calls outside."""
