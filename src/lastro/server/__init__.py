"""One process, from start to stop: its bank, its jobs and its HTTP server."""
