"""`python -m mxops bench`."""
