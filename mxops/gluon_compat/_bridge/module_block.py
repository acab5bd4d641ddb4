"""A torch module as a Gluon block."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat._arrays.calling import unwrap
from mxops.gluon_compat._bridge.sharing import Link
from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.dtypes import NUMPY_TYPES, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._core.nesting import mapped, put_together, take_apart
from mxops.gluon_compat._core.paths import PACKAGE, publish
from mxops.gluon_compat._core.scopes import NameManager
from mxops.gluon_compat._graph.nodes import Node
from mxops.gluon_compat._operators.checks import at_least_1d
from mxops.gluon_compat._operators.table import Operator
from mxops.gluon_compat.gluon.block import HybridBlock
from mxops.gluon_compat.gluon.parameter import Parameter
from mxops.gluon_compat.gluon.parameter._parameter import DEFAULT_INIT, Contexts, _context_list
from mxops.gluon_compat.ndarray._array import NDArray, wrap_result
from mxops.gluon_compat.symbol._symbol import Symbol, _only_head

_DTYPE_TRIALS = 16


def from_torch(module: torch.nn.Module) -> HybridBlock:
    """A block that runs `module`, with Parameters on the memory of its weights and buffers.

    They keep their values through `initialize()`, and are saved under their names in the `state_dict`. The
    module is in train mode when autograd is. A block that holds it can be hybridized, but not exported.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"from_torch: expected a torch.nn.Module, got {type(module).__name__}")
    if isinstance(module, torch.jit.ScriptModule):
        raise NotImplementedError("from_torch: expected a module that is written in Python, got TorchScript")
    return TorchBlock(module)


class _SharedParameter(Parameter):
    def __init__(self, name: str, module: torch.nn.Module, path: str, tensor: Tensor) -> None:
        learns = isinstance(tensor, torch.nn.Parameter) and tensor.is_floating_point()
        grad_req = "write" if tensor.requires_grad else "null"
        super().__init__(name, grad_req, tuple(tensor.shape) or (1,), differentiable=learns)
        owner, _, self._key = path.rpartition(".")
        self._owner, self._link = module.get_submodule(owner), Link(tensor)
        self._link.follow_tensor(self)

    def __getstate__(self) -> dict[str, Any]:
        self._renew()
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._link.follow_parameter(self)

    def _renew(self) -> None:
        self._link.tensor = getattr(self._owner, self._key)  # `to` replaces buffers
        self._link.renew(self)

    def data(self, ctx: Context | None = None) -> NDArray:
        self._renew()
        return super().data(ctx)

    def _reduce(self) -> NDArray:
        self._renew()
        return super()._reduce()

    def set_data(self, data: Any) -> None:
        self._renew()
        super().set_data(data)

    def initialize(
        self,
        init: Any = None,
        ctx: Contexts = None,
        default_init: Any = DEFAULT_INIT,
        force_reinit: bool = False,
    ) -> None:
        """Only moves the values, since Gluon's initializers cannot tell what a module's tensors are for."""
        if force_reinit or init is not None:
            warnings.warn(
                "parameters from a torch module keep their values; to start afresh, use torch.nn.init",
                stacklevel=2,
            )
        if ctx is not None and _context_list(ctx) != self.list_ctx():
            self.reset_ctx(ctx)

    def _init_impl(self, data: Any, ctx_list: Sequence[Context], keeps: bool = False) -> None:
        super()._init_impl(data, ctx_list)
        self._link.follow_parameter(self)

    def cast(self, dtype: Any) -> None:
        """As in torch, counters and indices stay whole numbers."""
        self._renew()
        if self._link.tensor.is_floating_point():
            if not torch_dtype(dtype).is_floating_point:
                raise TypeError(f"a torch module can be cast to floating-point types only, got {dtype!r}")
            super().cast(dtype)
            self._link.follow_parameter(self)


class _Call:
    """The module as a function of its inputs and of all its weights."""

    def __init__(self, module: torch.nn.Module, shapes: dict[str, tuple[int, ...]]) -> None:
        self.module, self.shapes = module, shapes

    def __call__(self, args: Any, weights: Sequence[Tensor]) -> Any:
        given = {
            path: tensor if shape else tensor.view(())
            for (path, shape), tensor in zip(self.shapes.items(), weights, strict=True)
        }
        state = dict(given)
        flags = [(part, part.training) for part in self.module.modules()]
        switches = any(flag != modes.training for _, flag in flags)
        if switches:
            self.module.train(modes.training)
        try:
            results = torch.func.functional_call(self.module, state, tuple(args))
        finally:
            for part, flag in flags if switches else ():
                part.training = flag
        for path, tensor in given.items():
            if state[path] is not tensor:  # the module has assigned to a buffer
                tensor.detach().copy_(state[path].detach())
        return results

    def as_operator(self, constants: list[Any], outline: Any, count: int) -> Operator:
        """`constants` has None for each input that is a tensor. The weights follow those inputs."""
        kind, inputs = type(self.module).__name__, sum(constant is None for constant in constants)

        def function(*tensors: Tensor) -> Any:
            # Copies, since a module may write to its inputs, or `view` an image with its channels last.
            given = iter([tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors[:inputs]])
            leaves = [next(given) if constant is None else constant for constant in constants]
            returned = self(put_together(leaves, outline), tensors[inputs:])
            results = [at_least_1d(result) for result in take_apart(returned)[0]]
            if len(results) != count:
                raise MXNetError(
                    f"{kind} returned {len(results)} tensors where the graph has {count}. Run the block "
                    "once before it is hybridized or converted, so that its results are known."
                )
            return results[0] if count == 1 else tuple(results)

        def meta(*tensors: Tensor) -> Any:
            """On zeros, since a module may look at values, or keep what it makes on its inputs' device."""
            state = self.module.state_dict()
            weights = [torch.atleast_1d(state[path]) for path in self.shapes]
            like = next((weight for weight in weights if weight.is_floating_point()), torch.empty(0))
            choices = itertools.product([like.dtype, torch.int64], repeat=inputs)
            errors = []
            for dtypes in itertools.islice(choices, _DTYPE_TRIALS):  # shapes are inferred without dtypes
                zeros = [like.new_zeros(t.shape, dtype=d) for t, d in zip(tensors, dtypes, strict=False)]
                try:
                    with torch.no_grad(), torch.random.fork_rng([]):
                        results = function(*zeros, *(weight.clone() for weight in weights))
                except (RuntimeError, TypeError) as error:
                    errors.append(error)
                else:
                    return mapped(lambda result: result.to("meta"), results)
            raise errors[0]

        outputs = ["output"] if count == 1 else [f"output{index}" for index in range(count)]
        return Operator(f"torch module {kind}", function, outputs=outputs, meta=meta)


class TorchBlock(HybridBlock):
    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        super().__init__()
        self._result_outlines: dict[str, Any] = {}  # by the inputs' outline, as calls on arrays have shown
        self._weights: list[Parameter] = []
        shapes: dict[str, tuple[int, ...]] = {}
        by_tensor: dict[int, Parameter] = {}
        saved = module.state_dict(keep_vars=True)
        tensors: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
        tensors |= {path: t for path, t in module.named_buffers(remove_duplicate=False) if path in saved}
        for path, tensor in tensors.items():
            if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
                raise ValueError(f"from_torch: '{path}' has no values yet; run or load the module first")
            if tensor.dtype not in NUMPY_TYPES or tensor.layout != torch.strided:
                raise TypeError(f"from_torch: '{path}' is {tensor.dtype}, {tensor.layout}, which MXNet lacks")
            if not tensor.numel():  # MXNet takes a size of 0 for an unknown one
                continue
            if id(tensor) not in by_tensor:
                name = self.params.prefix + path.replace(".", "_")
                while name in self.params:
                    name += "_"
                by_tensor[id(tensor)] = parameter = _SharedParameter(name, module, path, tensor)
                self.params.update({name: parameter})
                self._weights.append(parameter)
                shapes[path] = tuple(tensor.shape)
            self._reg_params[path] = by_tensor[id(tensor)]
        self._call = _Call(module, shapes)

    def _alias(self) -> str:
        return f"torch{type(self.module).__name__.lower()}"

    def __repr__(self) -> str:
        return f"from_torch({self.module!r})"

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self.module.to(torch_dtype(dtype))  # for the buffers that are not saved

    def forward(self, x: Any, *args: Any) -> Any:
        """It has nothing to gain from a graph of its own, so `hybridize` leaves calls on arrays alone."""
        leaves, outline = take_apart((x, *args))
        if any(isinstance(leaf, Symbol) for leaf in leaves):
            return self._forward_symbols(x, *args)
        arrays = [leaf for leaf in leaves if isinstance(leaf, NDArray)]
        if not arrays:
            raise ValueError(
                f"{self.name}: expected NDArrays, got {[type(leaf).__name__ for leaf in leaves]}"
            )
        ctx = arrays[0]._ctx
        dense = [array if array.stype == "default" else array.tostype("default") for array in arrays]
        tensors, origin = unwrap(dense + [parameter.data(ctx) for parameter in self._weights])
        # A module may write to its inputs, as ReLU(inplace=True) does, and a Gluon layer must not.
        given = iter([tensor.clone() for tensor in tensors[: len(arrays)]])
        leaves = [next(given) if isinstance(leaf, NDArray) else leaf for leaf in leaves]
        returned = self._call(put_together(leaves, outline), tensors[len(arrays) :])
        results, result_outline = take_apart(returned)
        self._result_outlines[repr(outline)] = result_outline
        for position, result in enumerate(results):
            if isinstance(result, Tensor):
                results[position] = wrap_result(at_least_1d(result), tensors, ctx, origin.copy())
                tensors.append(result)
        return put_together(results, result_outline)

    def _forward_symbols(self, *args: Any) -> Any:
        leaves, outline = take_apart(args)
        result_outline = self._result_outlines.get(repr(outline), 0)
        constants = [None if isinstance(leaf, Symbol) else leaf for leaf in leaves]
        op = self._call.as_operator(constants, outline, len(take_apart(result_outline)[0]))
        inputs = [leaf for leaf in leaves if isinstance(leaf, Symbol)] + [p.var() for p in self._weights]
        with self.name_scope():
            node = Node(op, NameManager.current.get("fwd", "torch"), {}, list(map(_only_head, inputs)))
        return put_together(list(Symbol(node.results())), result_outline)


publish(PACKAGE, from_torch, TorchBlock, _Call, _SharedParameter)
