"""The verbs of each rail. They import what they need when they run, which keeps `--help` quick."""
