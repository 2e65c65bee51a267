"""The only code that talks to the SPI, the DICT and other banks."""
