"""Checks of symbols, blocks and optimizers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mxops.gluon_compat import autograd, ndarray
from mxops.gluon_compat._core.context import Context, current_context
from mxops.gluon_compat._graph.nodes import in_order
from mxops.gluon_compat.ndarray import NDArray
from mxops.gluon_compat.symbol import Symbol
from mxops.gluon_compat.test_utils._comparing import _values, assert_almost_equal, compare_ndarray_tuple
from mxops.gluon_compat.test_utils._inputs import rand_ndarray

__all__ = [
    "check_consistency",
    "check_gluon_hybridize_consistency",
    "check_numeric_gradient",
    "check_symbolic_backward",
    "check_symbolic_forward",
    "compare_optimizer",
    "default_numeric_eps",
    "same_symbol_structure",
    "simple_forward",
]

_STEPS = {"float16": 2.0**-6, "float32": 2.0**-9, "float64": 2.0**-14}


def default_numeric_eps() -> dict[np.dtype, float]:
    return {np.dtype(name): step for name, step in _STEPS.items()}


def _named(names: list[str], values: Any) -> dict[str, Any]:
    return dict(values) if isinstance(values, Mapping) else dict(zip(names, values or (), strict=False))


def _arrays(names: list[str], values: Any, ctx: Context | None, dtype: Any) -> dict[str, NDArray]:
    return {
        name: value.as_nd_ndarray().copy()
        if isinstance(value, NDArray)
        else ndarray.array(
            value, ctx, value.dtype if isinstance(dtype, str) and dtype == "asnumpy" else dtype
        )
        for name, value in _named(names, values).items()
    }


def _bind(
    sym: Symbol, location: Any, states: Any, ctx: Context | None, dtype: Any, grad_req: Any = "null"
) -> Any:
    args = _arrays(sym.list_arguments(), location, ctx, dtype)
    grads = {name: ndarray.zeros(array.shape, ctx, array.dtype) for name, array in args.items()}
    return sym.bind(
        ctx or current_context(),
        args,
        grads,
        grad_req,
        _arrays(sym.list_auxiliary_states(), states, ctx, dtype),
    )


def simple_forward(sym: Symbol, ctx: Context | None = None, is_train: bool = False, **inputs: Any) -> Any:
    outputs = [output.asnumpy() for output in _bind(sym, inputs, None, ctx, np.float32).forward(is_train)]
    return outputs[0] if len(outputs) == 1 else outputs


def check_symbolic_forward(
    sym: Symbol,
    location: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    ctx: Context | None = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> list[NDArray]:
    executor = _bind(sym, location, aux_states, ctx, dtype)
    executor.forward()
    for name, values in _named(sym.list_outputs(), expected).items():
        assert_almost_equal(executor.output_dict[name], values, rtol, atol, (name, "expected"), equal_nan)
    return executor.outputs


def check_symbolic_backward(
    sym: Symbol,
    location: Any,
    out_grads: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    aux_states: Any = None,
    grad_req: Any = "write",
    ctx: Context | None = None,
    grad_stypes: Any = None,
    equal_nan: bool = False,
    dtype: Any = np.float32,
) -> dict[str, NDArray]:
    executor = _bind(sym, location, aux_states, ctx, dtype, grad_req)
    executor.forward(True)
    executor.backward(list(_arrays(sym.list_outputs(), out_grads, ctx, dtype).values()))
    requests = dict(zip(sym.list_arguments(), executor._requests, strict=True))
    for name, values in _named(sym.list_arguments(), expected).items():
        if requests[name] != "null":
            assert_almost_equal(executor.grad_dict[name], values, rtol, atol, (name, "expected"), equal_nan)
    stypes = _named(sym.list_arguments(), grad_stypes)
    return {name: grad.tostype(stypes.get(name) or "default") for name, grad in executor.grad_dict.items()}


def check_numeric_gradient(
    sym: Symbol,
    location: Any,
    aux_states: Any = None,
    numeric_eps: float | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    grad_nodes: Any = None,
    use_forward_train: bool = True,
    ctx: Context | None = None,
    grad_stype_dict: Any = None,
    dtype: Any = np.float32,
) -> None:
    """Compares the gradient of a random weighted sum of the outputs with central differences."""
    chosen = sym.list_arguments() if grad_nodes is None else grad_nodes
    names = [name for name in chosen if not isinstance(chosen, Mapping) or chosen[name] != "null"]
    executor = _bind(sym, location, aux_states, ctx, dtype, dict.fromkeys(names, "write"))
    states = [state.copy() for state in executor.aux_arrays]
    weights = [np.random.rand(*output.shape) + 0.1 for output in executor.forward(True)]
    executor.backward(
        [ndarray.array(w, ctx, out.dtype) for w, out in zip(weights, executor.outputs, strict=True)]
    )
    step = numeric_eps or _STEPS[np.dtype(dtype).name]

    def total(name: str, values: np.ndarray) -> float:
        for state, saved in zip(executor.aux_arrays, states, strict=True):
            saved.copyto(state)
        outputs = executor.forward(use_forward_train, **{name: values})
        return sum((output.asnumpy() * w).sum() for output, w in zip(outputs, weights, strict=True))

    for name in names:
        centre = executor.arg_dict[name].asnumpy()
        slopes = np.zeros_like(centre)
        for at in np.ndindex(centre.shape):
            nudge = np.zeros_like(centre)
            nudge[at] = step / 2
            slopes[at] = (total(name, centre + nudge) - total(name, centre - nudge)) / step
        executor.arg_dict[name][:] = centre
        assert_almost_equal(
            slopes, executor.grad_dict[name], rtol, atol, (f"differences in {name}", "backward")
        )


def same_symbol_structure(sym1: Symbol, sym2: Symbol) -> bool:
    return [node.op for node in in_order(sym1._heads)] == [node.op for node in in_order(sym2._heads)]


def check_consistency(
    sym: Any,
    ctx_list: Sequence[dict[str, Any]],
    scale: float = 1.0,
    grad_req: Any = "write",
    arg_params: Any = None,
    aux_params: Any = None,
    rtol: Any = None,
    atol: Any = None,
    raise_on_err: bool = True,
    ground_truth: Any = None,
    equal_nan: bool = False,
    use_uniform: bool = False,
    rand_type: Any = np.float64,
) -> dict[str, Any]:
    """Binds with each dict of `ctx_list`, and holds outputs and gradients against the most precise one's."""
    symbols = [sym] * len(ctx_list) if isinstance(sym, Symbol) else sym
    executors = [
        s.simple_bind(grad_req=grad_req, **given) for s, given in zip(symbols, ctx_list, strict=True)
    ]
    executors.sort(key=lambda executor: -np.dtype(executor.outputs[0].dtype).itemsize)

    def drawn(shape: Sequence[int]) -> np.ndarray:
        noise = np.random.uniform(-0.92, 0.92, shape) if use_uniform else np.random.normal(size=shape)
        return np.asarray(noise * scale, rand_type)

    values = {name: drawn(x.shape) for name, x in executors[0].arg_dict.items()} | (arg_params or {})
    weights = [np.random.uniform(-1, 1, output.shape) for output in executors[0].outputs]
    for executor in executors:
        for name, array in (executor.arg_dict | executor.aux_dict).items():
            array[:] = (values | (aux_params or {})).get(name, 0)
        found = dict(zip(symbols[0].list_outputs(), executor.forward(grad_req != "null"), strict=True))
        if grad_req != "null":
            executor.backward(
                [ndarray.array(w, x.ctx, x.dtype) for w, x in zip(weights, found.values(), strict=True)]
            )
            found |= {name: grad for name, grad in executor.grad_dict.items() if grad is not None}
        ground_truth = ground_truth or found
        for name, array in found.items():
            try:
                assert_almost_equal(array, ground_truth[name], rtol, atol, (name, "expected"), equal_nan)
            except AssertionError as error:
                if raise_on_err:
                    raise
                print(error)
    return ground_truth


def check_gluon_hybridize_consistency(
    net_builder: Callable[[], Any],
    data_l: Sequence[Any],
    numpy_func: Callable[..., Any] | None = None,
    test_grad: bool = True,
    rtol: float = 1e-4,
    atol: float = 1e-4,
) -> None:
    """The result, and the gradients of the inputs, with and without `hybridize`."""
    runs = []
    for is_hybridized in False, True:
        net, inputs = net_builder(), [array.copy() for array in data_l]
        net.initialize()
        net.hybridize(is_hybridized)
        if not is_hybridized:
            first = net
        else:
            for mine, theirs in zip(
                net.collect_params().values(), first.collect_params().values(), strict=True
            ):
                mine.set_data(theirs.data())
        for array in inputs * test_grad:
            array.attach_grad()
        with autograd.record() if test_grad else autograd.pause():
            result = net(*inputs)
        if test_grad:
            result.backward()
        runs.append((result, *(array.grad for array in inputs)))
    compare_ndarray_tuple(runs[0], runs[1], rtol, atol)
    if numpy_func:
        assert_almost_equal(runs[0][0], numpy_func(*map(_values, data_l)), rtol, atol)


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shape: Any,
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """One step of each. The first gets dense arrays, and the second those storage types."""
    shapes = shape if isinstance(shape, list) else [shape] * ntensors
    for index, sizes in enumerate(shapes):
        weight, grad = rand_ndarray(sizes, w_stype, 1, dtype), rand_ndarray(sizes, g_stype, None, dtype)
        outcomes = []
        for optimizer, w, g in (
            (opt1, weight.tostype("default"), grad.tostype("default")),
            (opt2, weight, grad),
        ):
            state = optimizer.create_state_multi_precision(index, w)
            optimizer.update_multi_precision(index, w, g, state)
            outcomes.append((w, state if compare_states else None))
        compare_ndarray_tuple(outcomes[0], outcomes[1], rtol, atol)
