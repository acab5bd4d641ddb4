"""The table of patterns, by family. `fuse.py` has their order."""
