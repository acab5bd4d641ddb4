"""The ways between Gluon and plain PyTorch."""
