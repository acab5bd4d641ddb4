"""`mxops.quantize`: weights of 8 or 4 bits in place of a model's float ones."""
