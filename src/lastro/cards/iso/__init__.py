"""ISO 8583: its words translated into ours, and its server."""
