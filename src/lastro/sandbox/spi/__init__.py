"""A simulator of the SPI, the DICT and every other bank. It shares no code with the participant that it tests."""
