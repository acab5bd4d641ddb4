"""`mx.onnx`, at its older path."""

from mxops.gluon_compat.onnx import export_model

__all__ = ["export_model"]
