"""The routes of customers, their checks, providers and sanctions lists."""
