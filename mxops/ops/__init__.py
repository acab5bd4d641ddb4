"""One module for each operator family. The public functions are exported from `mxops`."""

__all__: list[str] = []
