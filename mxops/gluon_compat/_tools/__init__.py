"""What stands around a program: the name `mxnet`, the launcher and `python -m mxops scan`."""
