"""A simulator of a card network, which speaks ISO 8583 to Lastro and writes its clearing files."""
