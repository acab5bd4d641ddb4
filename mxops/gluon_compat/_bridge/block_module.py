"""A Gluon block as a torch module."""

import keyword
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mxops.gluon_compat import autograd
from mxops.gluon_compat._arrays.tape import Variable, walk
from mxops.gluon_compat._bridge.children import _Child, _Layer, routed
from mxops.gluon_compat._bridge.sharing import Lent, Link
from mxops.gluon_compat._bridge.tracing import Trace
from mxops.gluon_compat._core.context import Context, context_of
from mxops.gluon_compat._core.dtypes import NUMPY_TYPES
from mxops.gluon_compat._core.modes import modes, switched
from mxops.gluon_compat._core.nesting import mapped, put_together, take_apart
from mxops.gluon_compat._core.paths import PACKAGE, publish
from mxops.gluon_compat._core.torch_operators import OnlyTorch
from mxops.gluon_compat._graph.nodes import in_order
from mxops.gluon_compat._operators.losses import tied
from mxops.gluon_compat._operators.precision import as_in_torch
from mxops.gluon_compat.gluon.block import Block, HybridBlock, SymbolBlock
from mxops.gluon_compat.gluon.nn import Sequential
from mxops.gluon_compat.gluon.parameter import Constant, Parameter
from mxops.gluon_compat.gluon.utils import shape_is_known
from mxops.gluon_compat.ndarray._array import NDArray, wrap
from mxops.gluon_compat.ndarray._numpy_array import as_active


def to_torch(block: Block) -> torch.nn.Module:
    """A module that computes what `block` does, on the same memory: a change to either is one to both.

    Its weights have the names that `save_parameters` gives them. Those with the grad_req 'null' are frozen,
    and running statistics and constants are buffers. `train()` and `eval()` take the place of autograd's
    scopes. Each child block is a submodule, which can be called, hooked, set to its own mode or replaced.
    Until then, a HybridBlock runs as a graph, which `torch.compile` and `torch.export` can follow.
    """
    if not isinstance(block, Block):
        raise TypeError(f"to_torch: expected a Gluon Block, got {type(block).__name__}")
    return BlockModule(block)


def _blocks(block: Block) -> list[Block]:
    blocks: list[Block] = []
    block.apply(blocks.append)
    return blocks


def _memory(parameter: Parameter) -> Tensor:
    if parameter._stype != "default":
        raise NotImplementedError(f"to_torch: Parameter '{parameter.name}' is {parameter._stype}, not dense")
    if shape_is_known(parameter.shape):
        parameter._finish_deferred_init()
    first, *others = parameter.list_data()
    if others:
        raise ValueError(
            f"to_torch: Parameter '{parameter.name}' has a copy on each of {parameter.list_ctx()}; "
            "move the block to one context with collect_params().reset_ctx()"
        )
    return first._tensor


def _states_and_ignored(block: Block) -> tuple[set[str], set[str]]:
    """Of the SymbolBlocks in a tree, whose parameters do not say so themselves."""
    states: set[str] = set()
    ignored: set[str] = set()
    for part in _blocks(block):
        for node in in_order(part._cached_graph[1]._heads) if isinstance(part, SymbolBlock) else ():
            states.update(source.name for source, _ in node.auxiliary_inputs())
            if node.op and node.setting("fix_gamma"):
                ignored.add(node.inputs[1][0].name)
    return states, ignored


def _is_graph(block: Block) -> bool:
    if type(block) is Sequential:
        return all(map(_is_graph, block._children.values()))
    return isinstance(block, HybridBlock)


def _identifier(name: str) -> str:
    """torch's compilers write these names into code."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII) or "weight"
    return f"{name}_" if keyword.iskeyword(name) else name


class _Graphs:
    """Traces and functions, as attributes: dynamo reads those on use, but a dictionary only once."""

    def __init__(self, block: Block, weight_names: list[str], is_numpy: bool) -> None:
        self.block, self.weight_names, self.is_numpy = block, weight_names, is_numpy
        self.is_hybridized = isinstance(block, SymbolBlock) or getattr(block, "_active", False)
        self.faults: dict[str, str] = {}  # why the block has no trace by some name
        self.unchecked: set[str] = set()

    def modes(self, narrow: torch.dtype | None) -> AbstractContextManager[None]:
        numpy = {"numpy_shapes": True, "numpy_arrays": True} if self.is_numpy else {}
        return switched(precision=as_in_torch(narrow) if narrow else modes.precision, **numpy)

    def add(self, name: str, leaves: Sequence[Any], outline: Any, training: bool, recording: bool) -> None:
        try:
            with autograd._Scope(recording, training):
                trace = Trace(self.block, leaves, outline, self.weight_names, not self.is_hybridized)
        except Exception as error:  # the block's own code, which may work on arrays only
            trace, self.faults[name] = None, f"{type(error).__name__}: {error}"
        setattr(self, name, trace)
        if trace and not self.is_hybridized:
            self.unchecked.add(name)


@torch.compiler.assume_constant_result
def _trace_name(
    graphs: _Graphs,
    leaves: list[Any],
    outline: Any,
    training: bool,
    recording: bool,
    narrow: torch.dtype | None,
) -> str:
    """Traces the block if need be. dynamo runs this function rather than compiling it."""
    name = "trace_" + repr((leaves, outline, training, recording, narrow)).encode().hex()
    if not hasattr(graphs, name):
        with graphs.modes(narrow):
            graphs.add(name, leaves, outline, training, recording)
    return name


@torch.compiler.assume_constant_result
def _function_name(graphs: _Graphs, trace_name: str, *arguments: Tensor) -> str:
    # int() would tie a symbolic size to its present value.
    shapes = [
        tuple(size if isinstance(size, int) else size.node.hint for size in tensor.shape)
        for tensor in arguments
    ]
    name = f"{trace_name}_{abs(hash(tuple(shapes)))}"
    # Inferring shapes runs operators, which torch.export would record if they ran on its thread.
    with ThreadPoolExecutor(1) as pool:
        setattr(graphs, name, pool.submit(getattr(graphs, trace_name).for_any_shapes, shapes).result())
    return name


def _as_array(value: Any, ctx: Context) -> Any:
    if not isinstance(value, Tensor):
        return value
    if value.dtype not in NUMPY_TYPES:
        raise TypeError(f"MXNet has no arrays of {value.dtype}")
    value = value.contiguous()
    array = wrap(value.data, ctx if value.device == ctx._device else context_of(value.device))
    if value.requires_grad:
        array._node, array._origin = value, Variable(value, None, False)
    return as_active(array)


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, NDArray):
        return value
    if value.stype != "default":
        value = value.tostype("default")
    if modes.recording and value._origin:
        return tied(value._node, *walk([value._origin])[2])
    return value._dense().detach()


def _with_autocast(run: Callable[..., Any], args: Sequence[Any]) -> Any:
    device = next((kind for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind)), None)
    if device is None:
        return run(args, None)
    narrow = torch.get_autocast_dtype(device)
    with torch.autocast(device, enabled=False):  # the operators do the casting
        return run(args, narrow)


def _on_arrays(ctx: Context, narrow: torch.dtype | None, module: torch.nn.Module) -> Callable[..., Any]:
    def forward(*arrays: Any) -> Any:
        with torch.autocast(ctx._device.type, narrow, enabled=narrow is not None):
            return mapped(lambda value: _as_array(value, ctx), module(*mapped(_as_tensor, arrays)))

    return forward


class BlockModule(torch.nn.Module):
    _is_numpy = False  # whether the block is written for mx.np
    _is_routing = False

    def __init__(self, block: Block) -> None:
        super().__init__()
        paths = block._collect_params_with_prefix()
        registered = set(paths.values())
        paths |= {name: p for name, p in block.collect_params().items() if p not in registered}
        self._block, self._is_graph = block, _is_graph(block)
        self._is_numpy = modes.numpy_arrays or any(p._data and p._data[0]._is_numpy for p in paths.values())
        self._links: dict[Parameter, Link] = {}
        self._add_layers(self, block, {})
        states, ignored = _states_and_ignored(block)
        places: dict[Parameter, list[tuple[str, ...]]] = {}
        for path, parameter in paths.items():
            if parameter not in self._links:
                tensor = _memory(parameter).detach()
                is_state = parameter.name in states or not parameter._differentiable
                if tensor.is_floating_point() and not is_state and not isinstance(parameter, Constant):
                    trains = parameter.grad_req != "null" and parameter.name not in ignored
                    tensor = torch.nn.Parameter(tensor, trains)
                self._links[parameter] = Link(tensor)
                self._links[parameter].follow_parameter(parameter)
            places.setdefault(parameter, []).append(self._register(path, self._links[parameter].tensor))
        self._places = list(places.values())  # the paths of each link's tensor
        self._note_children()
        self._lend_runner()
        self._forget_graphs()
        self.register_state_dict_pre_hook(BlockModule._renew_links)
        self.register_load_state_dict_pre_hook(BlockModule._renew_links)
        self.register_load_state_dict_post_hook(BlockModule._take_over_tensors)

    @staticmethod
    def _free_name(owner: torch.nn.Module, name: str, may_be: Callable[[Any], bool]) -> str:
        """A name that torch's modules have a use for, such as `train`, gains an underscore."""
        name = _identifier(name)
        while hasattr(owner, name) and not may_be(getattr(owner, name)):
            name += "_"
        return name

    def _add_layers(self, owner: torch.nn.Module, block: Block, made: dict[Block, _Layer]) -> None:
        for key, child in block._children.items():
            name = self._free_name(owner, key, lambda found: isinstance(found, _Layer))
            if not hasattr(owner, name):
                owner.add_module(name, made.get(child) or _Layer().train(owner.training))
            layer = made.setdefault(child, getattr(owner, name))
            vars(layer).update(_block=child, _kind=type(child).__name__)
            self._add_layers(layer, child, made)

    def _note_children(self) -> None:
        self._submodules = [
            _Child(parent, name, layer, vars(layer).get("_block"))
            for parent in self.modules()
            for name, layer in parent._modules.items()
            if isinstance(layer, _Layer)
        ]

    def _lend_runner(self) -> None:
        for child in self._submodules:
            if child.block is not None:
                child.layer._run = self._run_child

    def _register(self, path: str, tensor: Tensor) -> tuple[str, ...]:
        *parents, last = path.split(".")
        owner: torch.nn.Module = self
        place = []
        for key in parents:
            name = self._free_name(owner, key, lambda found: isinstance(found, _Layer))
            if not hasattr(owner, name):
                owner.add_module(name, _Layer())
            owner = getattr(owner, name)
            place.append(name)
        last = self._free_name(owner, last, lambda found: found is tensor)
        if isinstance(tensor, torch.nn.Parameter):
            owner.register_parameter(last, tensor)
        else:
            owner.register_buffer(last, tensor)
        return (*place, last)

    def extra_repr(self) -> str:
        return f"{type(self._block).__name__} '{self._block.name}'"

    # Sharing

    def _owner(self, place: tuple[str, ...]) -> Any:
        """None if a module of the user's has taken its place."""
        owner: Any = self
        for name in place[:-1]:
            owner = getattr(owner, name, None)
            if not isinstance(owner, _Layer):
                return None
        return owner

    def _weights(self) -> list[Tensor]:
        """Looked up afresh, since `functional_call` and the compilers put others in their places."""
        return [self._weight(*pair) for pair in zip(self._links.values(), self._places, strict=True)]

    def _weight(self, link: Link, places: Sequence[tuple[str, ...]]) -> Tensor:
        for place in places:
            if (owner := self._owner(place)) is not None:
                return getattr(owner, place[-1])
        return link.tensor

    def _forget_graphs(self) -> None:
        self._graphs = _Graphs(self._block, [parameter.name for parameter in self._links], self._is_numpy)

    def _renew_links(self, *hook_arguments: Any) -> None:
        if not torch.compiler.is_compiling() and sum(link.renew(p) for p, link in self._links.items()):
            self._forget_graphs()

    def _take_over_tensors(self, *hook_arguments: Any) -> None:
        """After the module's tensors may have been replaced."""
        for link, tensor, places in zip(self._links.values(), self._weights(), self._places, strict=True):
            link.tensor = tensor
            for place in places[1:]:
                if (owner := self._owner(place)) is not None:
                    setattr(owner, place[-1], tensor)
        self._renew_links()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "BlockModule":
        """Behind `to`, `double` and the like. The block's own `cast` says which weights take a new dtype."""
        self._take_over_tensors()
        floats = [tensor for tensor in self._weights() if tensor.is_floating_point()]
        samples = {tensor.dtype: tensor.new_empty(0) for tensor in floats}
        targets = {fn(sample).dtype for dtype, sample in samples.items() if fn(sample).dtype != dtype}
        kept: set[int] = set()
        if targets:
            (dtype,) = targets
            whole_numbers = {
                p: p._data for p, link in self._links.items() if not link.tensor.is_floating_point()
            }
            self._block.cast(NUMPY_TYPES.get(dtype, dtype))
            for parameter, arrays in whole_numbers.items():
                parameter._data, parameter._dtype = arrays, arrays[0].dtype
            self._renew_links()
            self._forget_graphs()
            kept = {id(t) for tensor in floats if tensor.dtype != dtype for t in (tensor, tensor.grad)}
        super()._apply(lambda t: t.to(fn(t).device) if id(t) in kept else fn(t), recurse)
        self._take_over_tensors()
        return self

    def __getstate__(self) -> dict[str, Any]:
        self._renew_links()
        return super().__getstate__() | {"_graphs": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_submodules" not in state:  # in a pickle of 0.1.0, layers only held weights
            self._add_layers(self, self._block, {})
            self._note_children()
        self._lend_runner()
        for (parameter, link), tensor in zip(self._links.items(), self._weights(), strict=True):
            link.tensor = tensor
            link.follow_parameter(parameter)
        self._forget_graphs()

    # Running

    def forward(self, *args: Any) -> Any:
        return _with_autocast(self._run, args)

    def _run_child(self, layer: _Layer, args: Sequence[Any]) -> Any:
        if not self._is_routing:
            self._renew_links()
        return _with_autocast(partial(self._run_eagerly, layer=layer), args)

    def _run(self, args: Sequence[Any], narrow: torch.dtype | None) -> Any:
        is_compiling = torch.compiler.is_compiling()
        if not is_compiling:
            self._renew_links()
        leaves, outline = take_apart(args)
        constants = [None if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        is_changed = any(child.is_changed() for child in self._submodules)
        has_graph = self._is_graph and not is_changed and all(constant is None for constant in constants)
        if not (has_graph or torch.compiler.is_exporting()):
            return self._run_eagerly(args, narrow)
        if is_changed:
            raise NotImplementedError(
                "to_torch: it cannot be exported while a submodule is replaced, hooked or in another mode"
            )
        graphs = self._graphs
        name = _trace_name(graphs, constants, outline, self.training, torch.is_grad_enabled(), narrow)
        if not is_compiling and name in graphs.unchecked:
            self._check(name, args, narrow)
        if getattr(graphs, name) is not None:
            return self._run_graph(name, args, self._weights())
        if torch.compiler.is_exporting():
            raise NotImplementedError(
                f"{type(self._block).__name__} cannot be exported, since it does not run on symbols as a "
                f"HybridBlock does ({graphs.faults[name]})"
            )
        return self._run_eagerly(args, narrow)

    def _run_graph(self, name: str, args: Sequence[Any], weights: list[Tensor]) -> Any:
        graphs = self._graphs
        trace = getattr(graphs, name)
        arguments = trace.arguments(take_apart(args)[0], weights)
        if not trace.has_open_sizes:
            function = trace.function
        elif torch.compiler.is_compiling():
            function = getattr(graphs, _function_name(graphs, name, *arguments))
        else:
            function = trace.for_shapes_of(arguments)
        before = modes.training, modes.numpy_shapes, modes.follows_torch_loss
        modes.training, modes.numpy_shapes = self.training, modes.numpy_shapes or self._is_numpy
        modes.follows_torch_loss = True
        try:
            with OnlyTorch() if torch.compiler.is_exporting() else nullcontext():
                if arguments and arguments[0].is_cuda:
                    with context_of(arguments[0].device):  # for the constants that the graph creates
                        results = function(*arguments)
                else:
                    results = function(*arguments)
        finally:
            modes.training, modes.numpy_shapes, modes.follows_torch_loss = before
        return put_together([result.contiguous() for result in results], trace.outline)

    @torch.compiler.disable
    def _run_eagerly(
        self,
        args: Sequence[Any],
        narrow: torch.dtype | None,
        weights: list[Tensor] | None = None,
        layer: _Layer | None = None,
    ) -> Any:
        """The whole block, or that of one layer."""
        block: Block = self._block if layer is None else vars(layer)["_block"]
        was_routing = self._is_routing
        if was_routing:  # all are lent already, but this layer's hooks may have changed its own
            own, pairs = set(block._reg_params.values()), zip(self._links.items(), self._places, strict=True)
            lent = {p: self._weight(link, places) for (p, link), places in pairs if p in own}
        else:
            lent = dict(zip(self._links, weights or self._weights(), strict=True))
        own_arrays = {parameter: parameter._data for parameter in lent}
        ctx = next((parameter._data[0]._ctx for parameter in self._links), Context("cpu"))
        through = partial(_on_arrays, ctx, narrow)
        try:
            with (
                ctx,
                autograd._Scope(torch.is_grad_enabled(), (self if layer is None else layer).training),
                self._graphs.modes(narrow),
                switched(follows_torch_loss=True),
                nullcontext() if was_routing else routed(_blocks(self._block), self._submodules, through),
            ):
                self._is_routing = True
                for parameter, tensor in lent.items():
                    parameter._data = Lent([_as_array(tensor, own_arrays[parameter][0]._ctx)])
                run = block if layer is None else partial(type(block).forward, block)
                return mapped(_as_tensor, run(*mapped(lambda value: _as_array(value, ctx), args)))
        finally:
            self._is_routing = was_routing
            for parameter, arrays in own_arrays.items():
                parameter._data = arrays

    def _check(self, name: str, args: Sequence[Any], narrow: torch.dtype | None) -> None:
        """A block that was never hybridized may mean something else on symbols, as `x[0]` does."""

        def shapes_from(run: Callable[..., Any]) -> Any:
            inputs = mapped(lambda tensor: tensor if tensor is None else tensor.clone(), args)
            weights = [tensor if tensor.requires_grad else tensor.clone() for tensor in self._weights()]
            try:
                with torch.random.fork_rng([]):
                    return [tuple(result.shape) for result in take_apart(run(inputs, weights))[0]]
            except Exception as error:
                return error

        on_arrays = shapes_from(lambda inputs, weights: self._run_eagerly(inputs, narrow, weights))
        if isinstance(on_arrays, Exception):  # the inputs are at fault, or only the graph can take them
            return
        graphs, on_symbols = self._graphs, shapes_from(partial(self._run_graph, name))
        graphs.unchecked.discard(name)
        if on_arrays != on_symbols:
            graphs.faults[name] = f"on arrays it gives the shapes {on_arrays}, and on symbols {on_symbols}"
            setattr(graphs, name, None)


publish(PACKAGE, to_torch, BlockModule, Lent, Link)
