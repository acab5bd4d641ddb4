"""`python -m mxops convert`."""
