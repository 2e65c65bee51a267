"""What the running program says about itself."""
