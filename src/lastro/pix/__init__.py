"""Pix: keys, BR Codes, payments, returns and the merchant API, over the SPI and the DICT."""
