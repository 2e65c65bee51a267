"""Credentials, encryption, audit and flags."""
