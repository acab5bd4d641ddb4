"""Every private name of torch's that the MXNet interface needs. None has a public equal of the same speed."""

import contextlib
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

shares_memory = torch._C._is_alias_of  # type: ignore[attr-defined]
# The public ones refuse a COO tensor that has repeats.
stored_values, stored_indices = torch.Tensor._values, torch.Tensor._indices
check_size = torch._check  # what an exporter may assume
HAS_LAPACK: bool = torch._C.has_lapack
HAS_NCCL = hasattr(torch._C, "_nccl_reduce")

# One call for a list of tensors, as torch's own optimizers make.
foreach_abs_ = torch._foreach_abs_
foreach_add = torch._foreach_add
foreach_add_ = torch._foreach_add_
foreach_addcdiv_ = torch._foreach_addcdiv_
foreach_addcmul = torch._foreach_addcmul
foreach_addcmul_ = torch._foreach_addcmul_
foreach_copy_ = torch._foreach_copy_
foreach_div_ = torch._foreach_div_
foreach_maximum_ = torch._foreach_maximum_
foreach_mul = torch._foreach_mul
foreach_mul_ = torch._foreach_mul_
foreach_norm = torch._foreach_norm
foreach_sign = torch._foreach_sign
foreach_sqrt = torch._foreach_sqrt
foreach_sqrt_ = torch._foreach_sqrt_
foreach_sub = torch._foreach_sub
foreach_sub_ = torch._foreach_sub_
foreach_zero_ = torch._foreach_zero_
fused_adam_ = torch._fused_adam_
fused_sgd_ = torch._fused_sgd_


def scan(step: Callable[..., Any], carried: Any, sequences: Any) -> Any:
    """A loop over the first axis, which `torch.export` keeps as one."""
    from torch._higher_order_ops import scan

    return scan(step, carried, sequences)


@contextlib.contextmanager
def sizes_left_open(has_sequences: bool) -> Iterator[None]:
    """For `torch.export`, which otherwise rules out sizes of 1, and fixes the steps of an LSTM or a GRU."""
    from torch.export import _patches
    from torch.fx.experimental import _config

    with contextlib.ExitStack() as stack:
        stack.enter_context(_config.patch(backed_size_oblivious=not has_sequences))  # type: ignore[attr-defined]
        if has_sequences:
            stack.enter_context(_patches.register_lstm_while_loop_decomposition())
            stack.enter_context(_patches.register_gru_while_loop_decomposition())
        yield


class SizeFormulas(NamedTuple):
    """Functions of the symbols' values, by their text."""

    symbols: dict[str, tuple[int, int]]  # the input and the axis for which each stands
    conditions: dict[str, Callable[[dict[str, int]], float]]  # all that tracing has assumed
    sizes: dict[str, Callable[[dict[str, int]], float]]  # of all the program's tensors


def size_formulas(program: "torch.export.ExportedProgram") -> SizeFormulas:
    """Those that depend on the inputs' shapes alone. Exporting the program to ONNX can add conditions."""
    from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
    from torch.utils._pytree import tree_leaves
    from torch.utils._sympy.printers import PythonPrinter

    values: list[Any] = tree_leaves([node.meta.get("val") for node in program.graph.nodes])
    sizes = [n.node for x in values for n in getattr(x, "shape", ()) if isinstance(n, torch.SymInt)]
    if not sizes:
        return SizeFormulas({}, {}, {})
    known: Any = sizes[0].shape_env
    symbols = {
        symbol: (source.base.index, source.idx)
        for symbol, (source, *_) in known.var_to_sources.items()
        if hasattr(source, "idx")
    }
    conditions = [guard.expr for guard in known.guards]
    conditions += [check.expr for checks in known.deferred_runtime_asserts.values() for check in checks]

    def function(text: str) -> Callable[[dict[str, int]], float]:
        code, scope = compile(text, "<size>", "eval"), {**SYMPY_INTERP, "math": math}

        def evaluate(values: dict[str, int]) -> float:
            try:
                return eval(code, scope, values)
            except ZeroDivisionError:
                return 0

        return evaluate

    def functions(formulas: list[Any]) -> dict[str, Callable[[dict[str, int]], float]]:
        own = [formula for formula in dict.fromkeys(formulas) if formula.free_symbols <= symbols.keys()]
        return {text: function(text) for text in map(PythonPrinter().doprint, own)}

    names = {str(symbol): place for symbol, place in symbols.items()}
    return SizeFormulas(names, functions(conditions), functions([size.expr for size in sizes]))


def is_about_strides(condition: str) -> bool:
    return " % " not in condition and (" != " in condition or condition.endswith(" > 1"))


def allow_sizes_of_one(program: "torch.export.ExportedProgram") -> None:
    """Tracing assumes that a size is not 1 whenever it works out strides, which a program does not keep."""
    program._guards_code = [guard for guard in program._guards_code if not is_about_strides(guard)]
