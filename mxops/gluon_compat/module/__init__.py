"""Trains and runs symbols: `mx.mod`."""

from mxops.gluon_compat.module.base_module import BaseModule
from mxops.gluon_compat.module.bucketing_module import BucketingModule
from mxops.gluon_compat.module.module import Module
from mxops.gluon_compat.module.python_module import PythonLossModule, PythonModule
from mxops.gluon_compat.module.sequential_module import SequentialModule

__all__ = ["BaseModule", "BucketingModule", "Module", "PythonLossModule", "PythonModule", "SequentialModule"]
