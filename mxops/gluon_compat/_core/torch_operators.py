"""Puts torch's own operators in the place of those of mxops, while a program is traced."""

from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from mxops.ops._formulas import FORMULAS

# The ONNX exporter gives these float32 results for float16.
_LEFT_WIDE = ("abs", "amax", "amin", "prod", "sum")


class OnlyTorch(TorchFunctionMode):
    """Also replaces `uniform_`, whose argument `from` keeps a saved program from loading."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.uniform_:
            blank, (low, high) = args[0], args[1:] or (0, 1)
            return blank.copy_(torch.rand_like(blank) * (high - low) + low)
        if getattr(func, "__name__", "") in _LEFT_WIDE and args[0].dtype is torch.float16:
            result = func(args[0].float(), *args[1:], **kwargs or {})
            return result if (kwargs or {}).get("dtype") else result.half()
        name = str(func)
        if name.startswith("mxops.") and (func := FORMULAS.get(name.split(".")[1])) is None:
            raise NotImplementedError(f"torch has no operator for {name}")
        return func(*args, **kwargs or {})
