"""The symbol type: a list of results in a graph."""

import functools
import os
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from mxops.gluon_compat._core.context import Context, current_context
from mxops.gluon_compat._core.dtypes import NUMPY_TYPES, dtype_name, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError, NotImplementedForSymbol
from mxops.gluon_compat._core.modes import modes
from mxops.gluon_compat._core.scopes import AttrScope, NameManager
from mxops.gluon_compat._formats.atomic import replacing
from mxops.gluon_compat._graph import dtypes, serial, shapes
from mxops.gluon_compat._graph.expression import Expression, add_methods, describe
from mxops.gluon_compat._graph.nodes import (
    Entry,
    Node,
    arguments_and_states,
    copy_graph,
    entry_name,
    in_order,
    variables,
)
from mxops.gluon_compat._graph.optimized import check_backend
from mxops.gluon_compat._operators.attributes import as_text, is_none
from mxops.gluon_compat._operators.table import HINTS, OPERATORS, Attributes, Operator

if TYPE_CHECKING:
    from mxops.gluon_compat.executor import Executor

# What Python's operators call their nodes, where that is not the operator's name.
_NAME_HINTS = {
    "elemwise_add": "_plus",
    "elemwise_sub": "_minus",
    "elemwise_mul": "_mul",
    "elemwise_div": "_div",
} | {
    f"_{stem}_scalar": f"_{stem}scalar"
    for stem in (
        "plus",
        "minus",
        "rminus",
        "mul",
        "div",
        "rdiv",
        "mod",
        "rmod",
        "power",
        "rpower",
        "maximum",
        "minimum",
        "hypot",
    )
}
# Initializers that an operator asks for, by its input.
_INITIALIZERS = {
    "moving_mean": '["zero", {}]',
    "moving_var": '["one", {}]',
    ("LeakyReLU", "gamma"): '["Constant", {"value": 0.25}]',
    ("UpSampling", "weight"): '["bilinear", {}]',
}


def _stored(attributes: Mapping[str, object]) -> dict[str, str]:
    return {f"__{key}__" if key in HINTS else key: str(value) for key, value in attributes.items()}


def _shown(node: Node) -> dict[str, str]:
    return node.text | {key: node.text[f"__{key}__"] for key in HINTS if f"__{key}__" in node.text}


def _needs_values(name: str) -> Callable[..., Any]:
    def method(self: "Symbol", *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedForSymbol(name)

    return method


class Symbol(Expression):
    """One or more results of a computation that has not been run."""

    __slots__ = ("_heads",)
    _pair_column = 1

    def __init__(self, heads: Sequence[Entry] | None) -> None:
        self._heads = list(heads or ())  # MXNet's pickles give None, and set the state next

    def _node(self) -> Node | None:
        """The one node that all the results come from."""
        return self._heads[0][0] if len({node for node, _ in self._heads}) == 1 else None

    @property
    def name(self) -> str | None:
        return node.name if (node := self._node()) else None

    def __repr__(self) -> str:
        if node := self._node():
            return f"<Symbol {node.name}>"
        return f"<Symbol group [{', '.join(node.name for node, _ in self._heads)}]>"

    def __len__(self) -> int:
        return len(self._heads)

    def __iter__(self) -> Iterator["Symbol"]:
        return (Symbol([entry]) for entry in self._heads)

    def __getitem__(self, index: int | str | slice) -> "Symbol":
        if isinstance(index, slice):
            return Symbol(self._heads[index])
        if isinstance(index, str):
            found = [entry for entry in self._heads if entry_name(entry) == index]
            if len(found) != 1:
                raise ValueError(f"expected one output called '{index}', but there are {len(found)}")
            return Symbol(found)
        if not isinstance(index, int):
            raise TypeError(
                f"a Symbol is indexed by an output's number or name, not by {index!r}; use F.slice"
            )
        if not -len(self._heads) <= index < len(self._heads):
            raise IndexError(f"output {index} is out of range for a symbol with {len(self._heads)}")
        return Symbol([self._heads[index]])

    __bool__ = _needs_values("bool")
    __iadd__, __isub__, __imul__ = _needs_values("+="), _needs_values("-="), _needs_values("*=")
    __itruediv__ = _needs_values("/=")
    asnumpy, asscalar, backward = (
        _needs_values("asnumpy"),
        _needs_values("asscalar"),
        _needs_values("backward"),
    )
    as_in_context, copy, detach = (
        _needs_values("as_in_context"),
        _needs_values("copy"),
        _needs_values("detach"),
    )
    wait_to_read = _needs_values("wait_to_read")

    def astype(self, *args: Any, **kwargs: Any) -> "Symbol":
        return make_function("cast", OPERATORS["Cast"])(self, *args, **kwargs)

    def split_v2(self, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> "Symbol":
        if not isinstance(indices_or_sections, int | tuple):
            raise ValueError(
                f"expected a number of sections or a tuple of indices, got {indices_or_sections!r}"
            )
        is_count = isinstance(indices_or_sections, int)
        given = {
            "indices": [] if isinstance(indices_or_sections, int) else [0, *indices_or_sections],
            "axis": axis,
            "squeeze_axis": squeeze_axis,
        }
        given["sections"] = indices_or_sections if is_count else 0
        return create(OPERATORS["_split_v2"], "_split_v2", [self], given)

    def as_nd_ndarray(self) -> "Symbol":
        return self

    def as_np_ndarray(self) -> Any:
        raise NotImplementedError  # the subclass fills this in

    def __copy__(self) -> "Symbol":
        return self._kind(copy_graph(self._heads))

    def __deepcopy__(self, memo: Any) -> "Symbol":
        return self.__copy__()

    def __getstate__(self) -> dict[str, str]:
        return {"handle": serial.to_json(self._heads)}

    def __setstate__(self, state: dict[str, str]) -> None:
        self._heads = serial.from_json(state["handle"], "the pickled text")

    def __call__(self, *args: "Symbol", name: str | None = None, **kwargs: "Symbol") -> "Symbol":
        """A copy with other symbols in place of variables, which are given in order or by name."""
        if args and kwargs:
            raise TypeError("give the new inputs either in order or by name")
        arguments = arguments_and_states(self._heads)[0] if args else variables(self._heads)
        names = [node.name for node in arguments]
        if len(args) > len(names) or not kwargs.keys() <= set(names):
            raise MXNetError(f"expected inputs among {names}, got {list(kwargs) or len(args)}")
        by_name = dict(zip(names, args, strict=False)) | kwargs
        replacements = {
            (node, 0): _only_head(by_name[node.name]) for node in arguments if node.name in by_name
        }
        composed = self._kind(copy_graph(self._heads, replacements))
        if name and (node := composed._node()) and node.op:
            node.name = name
        return composed

    def get_backend_symbol(self, backend: str) -> "Symbol":
        """A copy. Graphs are fused when they run, so MXNet's own backends have nothing to add."""
        check_backend("Symbol.get_backend_symbol", backend)
        return self.__copy__()

    def _compose(self, *args: "Symbol", **kwargs: Any) -> None:
        self._heads = self(*args, **kwargs)._heads

    def attr(self, key: str) -> str | None:
        return _shown(node).get(key) if (node := self._node()) else None

    def list_attr(self, recursive: bool = False) -> dict[str, str]:
        if recursive:
            raise DeprecationWarning("list_attr(recursive=True) is gone; use attr_dict()")
        return _shown(self._heads[0][0])

    def attr_dict(self) -> dict[str, dict[str, str]]:
        return {node.name: _shown(node) for node in in_order(self._heads) if node.text}

    def _set_attr(self, **kwargs: str) -> None:
        if not all(isinstance(value, str) for value in kwargs.values()):
            raise ValueError(f"expected attributes that are strings, got {kwargs}")
        if (node := self._node()) is None:
            raise MXNetError("a group of symbols has no attributes")
        text = node.text | _stored(kwargs)
        if node.op:
            node.attributes = node.op.parse(text)
        node.text = text

    def get_internals(self) -> "Symbol":
        return Symbol([entry for node in in_order(self._heads) for entry in node.results()])

    def get_children(self) -> "Symbol | None":
        children = [entry for node in dict.fromkeys(node for node, _ in self._heads) for entry in node.inputs]
        return Symbol(children) if children else None

    def list_inputs(self) -> list[str]:
        return [node.name for node in variables(self._heads)]

    def list_arguments(self) -> list[str]:
        return [node.name for node in arguments_and_states(self._heads)[0]]

    def list_auxiliary_states(self) -> list[str]:
        return [node.name for node in arguments_and_states(self._heads)[1]]

    def list_outputs(self) -> list[str]:
        return [entry_name(entry) for entry in self._heads]

    def _by_variable(self, args: Sequence[Any], kwargs: Mapping[str, Any], strict: bool) -> dict[Node, Any]:
        if args and kwargs:
            raise ValueError("give what is known either in order or by name")
        arguments, states = arguments_and_states(self._heads)
        names = {node.name for node in arguments + states}
        if strict and (unknown := [name for name in kwargs if name not in names]):
            raise MXNetError(f"expected arguments among {[node.name for node in arguments]}, got {unknown}")
        given = dict(zip(arguments, args, strict=False))
        given |= {node: kwargs[node.name] for node in arguments + states if node.name in kwargs}
        return {node: value for node, value in given.items() if value is not None}

    def _report(self, known: Mapping[Entry, Any], blank: Any, what: str | None) -> tuple[Any, Any, Any]:
        """With `what`, anything unknown gives a warning and three Nones."""
        arguments, states = arguments_and_states(self._heads)
        groups = [(node, 0) for node in arguments], self._heads, [(node, 0) for node in states]
        missing = [entry_name(entry) for group in groups for entry in group if entry not in known]
        if what and missing:
            warnings.warn(
                f"cannot infer the {what} of {missing[:10]}; give more of the inputs'", stacklevel=4
            )
            return None, None, None
        first, second, third = ([known.get(entry, blank) for entry in group] for group in groups)
        return first, second, third

    def _infer_shape_impl(self, partial: bool, /, *args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        given = self._by_variable(args, kwargs, strict=True)
        for node, shape in given.items():
            if not isinstance(shape, tuple):
                raise TypeError(f"expected a tuple as the shape of '{node.name}', got {shape!r}")
        whole = {node: tuple(map(int, shape)) for node, shape in given.items() if shapes.is_complete(shape)}
        rest = {node: tuple(map(int, shape)) for node, shape in given.items() if node not in whole}
        known = (shapes.infer_partial_shapes if partial else shapes.infer_shapes)(self._heads, whole, rest)
        return self._report(known, None if modes.numpy_shapes else (), None if partial else "shape")

    def infer_shape(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        """The shapes of the arguments, outputs and auxiliary states, from those of some arguments."""
        return self._infer_shape_impl(False, *args, **kwargs)

    def infer_shape_partial(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        """Gives () for shapes that stay unknown, and 0 for sizes that do."""
        return self._infer_shape_impl(True, *args, **kwargs)

    def _infer_type_impl(self, partial: bool, /, *args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        given = {node: torch_dtype(dtype) for node, dtype in self._by_variable(args, kwargs, True).items()}
        known = {
            entry: NUMPY_TYPES[dtype] for entry, dtype in dtypes.infer_dtypes(self._heads, given).items()
        }
        return self._report(known, None, None if partial else "dtype")

    def infer_type(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        return self._infer_type_impl(False, *args, **kwargs)

    def infer_type_partial(self, /, *args: Any, **kwargs: Any) -> tuple[Any, Any, Any]:
        return self._infer_type_impl(True, *args, **kwargs)

    def debug_str(self) -> str:
        lines = [f"outputs: {', '.join(self.list_outputs())}"]
        for node in in_order(self._heads):
            parts = [
                *map(entry_name, node.inputs),
                *(f"{key}={value}" for key, value in sorted(node.text.items())),
            ]
            lines.append(f"{node}: {', '.join(parts)}")
        return "\n".join(lines) + "\n"

    def tojson(self, remove_amp_cast: bool = True) -> str:
        heads = self._heads
        if remove_amp_cast and any(_is_amp_cast(node) for node in in_order(heads)):
            heads = copy_graph(heads)
            for node in in_order(heads):
                node.inputs = [
                    source.inputs[index] if _is_amp_cast(source) else (source, index)
                    for source, index in node.inputs
                ]
        return serial.to_json(heads)

    def save(self, fname: str | os.PathLike[str], remove_amp_cast: bool = True) -> None:
        with replacing(fname) as file:
            file.write(self.tojson(remove_amp_cast).encode())

    def bind(
        self,
        ctx: Context,
        args: Any,
        args_grad: Any = None,
        grad_req: Any = "write",
        aux_states: Any = None,
        group2ctx: Any = None,
        shared_exec: Any = None,
    ) -> "Executor":
        """An executor on the given arrays, each a list in order or a dict by name."""
        from mxops.gluon_compat.executor import Executor  # arrays are not needed until here

        return Executor(self, ctx, args, args_grad, grad_req, aux_states)

    def simple_bind(
        self,
        ctx: Context,
        grad_req: Any = "write",
        type_dict: Mapping[str, Any] | None = None,
        stype_dict: Mapping[str, str] | None = None,
        group2ctx: Any = None,
        shared_arg_names: Sequence[str] | None = None,
        shared_exec: "Executor | None" = None,
        shared_buffer: Any = None,
        **kwargs: Any,
    ) -> "Executor":
        """An executor on new arrays of zeros, from the shapes of the inputs."""
        from mxops.gluon_compat.executor import _allocate

        return _allocate(
            self, ctx, grad_req, kwargs, type_dict or {}, stype_dict or {}, shared_arg_names, shared_exec
        )

    def eval(self, ctx: Context | None = None, **kwargs: Any) -> list[Any]:
        return self.bind(ctx or current_context(), kwargs).forward()


def _is_amp_cast(node: Node) -> bool:
    return node.op is not None and node.op.name in ("amp_cast", "amp_multicast")


def _only_head(symbol: Symbol) -> Entry:
    if not isinstance(symbol, Symbol):
        raise TypeError(f"expected a Symbol, got {type(symbol).__name__}")
    if len(symbol._heads) != 1:
        raise MXNetError(f"expected a symbol with one output as an input, got {symbol.list_outputs()}")
    return symbol._heads[0]


def variable(name: str, attributes: Mapping[str, str]) -> Symbol:
    return Symbol([(Node(None, name, _stored(AttrScope.current.get(attributes))), 0)])


def _text(op: Operator, key: str, value: Any) -> str:
    if key in op.parsers and "dtype" in key and not is_none(value):
        parsed = op.parse_one(key, value)
        return dtype_name(parsed) if isinstance(parsed, torch.dtype) else as_text(value)
    return as_text(value)


def create(
    op: Operator,
    hint: str,
    inputs: Sequence[Symbol | None],
    given: Mapping[str, Any],
    name: str | None = None,
    attr: Mapping[str, str] | None = None,
    kind: type[Symbol] = Symbol,
) -> Any:
    """A new node. An input that is not given becomes a variable, named after the node and the input.

    The result is of the first input's kind, or else of `kind`. In mx.np, several results are a list.
    """
    kind = next((item._kind for item in inputs if item is not None), kind)
    text = {
        key: _text(op, key, value) for key, value in given.items() if (key, value is None) != ("dtype", True)
    }
    node = Node(op, NameManager.current.get(name, hint.lower()), _stored(AttrScope.current.get(attr) | text))
    names = op.input_names(node.attributes)
    if op.variadic:
        inputs = [*inputs, *[None] * (len(names) - len(inputs))]
    elif extra := [
        n for n, item in zip(op.inputs, inputs, strict=False) if item is not None and n not in names
    ]:
        present = [item for item in inputs if item is not None]
        if len(present) > len(names):
            raise MXNetError(f"{node}: with these attributes it takes {list(names)}, but it also got {extra}")
        inputs = [*present, *[None] * (len(names) - len(present))]
    else:
        inputs = list(map(dict(zip(op.inputs, inputs, strict=False)).get, names))
    for position, item in enumerate(inputs):
        made = item is None and Node(None, f"{node.name}_{names[position]}", dict(node.text))
        node.inputs.append((made, 0) if made else _only_head(item))  # type: ignore[arg-type]
    if op.count_attribute:
        node.text.setdefault(op.count_attribute, str(len(inputs)))
    for input_name, (source, _) in node.named_inputs():
        initializer = _INITIALIZERS.get(input_name) or _INITIALIZERS.get((op.name, input_name))
        if initializer and source.op is None:
            source.text.setdefault("__init__", initializer)
    results = node.results()
    return [kind([entry]) for entry in results] if kind._is_numpy and len(results) > 1 else kind(results)


def _function(kind: type[Symbol], function_name: str, op: Operator) -> Callable[..., Symbol]:
    def function(
        *args: Any,
        name: str | None = None,
        attr: Mapping[str, str] | None = None,
        out: Any = None,
        **kwargs: Any,
    ) -> Symbol:
        inputs, given = op.split_arguments(args, kwargs, Symbol)
        kind._check_kinds(op.name, inputs)
        return create(op, function_name, inputs, given, name, attr, kind)

    describe(function, function_name, op, ["name", "attr", "out"])
    return function


def _apply(
    kind: type[Symbol], op: Operator, inputs: Sequence[Symbol], attributes: Attributes, out: Any = None
) -> Any:
    if not kind._is_numpy:
        return create(op, _NAME_HINTS.get(op.name, op.name), inputs, attributes)
    if "is_int" in op.parsers:
        attributes = {"is_int": isinstance(attributes["scalar"], int)} | attributes
    return create(op, re.sub("^_(np[ix]?_)?", "", op.name), inputs, attributes, kind=kind)


make_function = functools.partial(_function, Symbol)
Symbol._kind = Symbol._classic = Symbol
Symbol._apply = classmethod(_apply)  # type: ignore[method-assign, assignment]
Symbol._function = classmethod(_function)  # type: ignore[method-assign, assignment]
add_methods(Symbol, make_function)
