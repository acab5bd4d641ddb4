"""Readers and writers of MXNet's files: bytes in, tensors out. Internal to mxops.gluon_compat."""
