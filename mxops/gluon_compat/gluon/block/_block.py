"""A tree of layers with their parameters."""

import json
import re
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mxops.gluon_compat._formats.atomic import replacing, together
from mxops.gluon_compat.gluon.block import _structure
from mxops.gluon_compat.gluon.block._scope import _BlockScope
from mxops.gluon_compat.gluon.block._summary import summarize
from mxops.gluon_compat.gluon.parameter import Parameter, ParameterDict
from mxops.gluon_compat.gluon.parameter._dict import load_arrays, read_arrays
from mxops.gluon_compat.gluon.parameter._parameter import DEFAULT_INIT, Contexts
from mxops.gluon_compat.gluon.utils import HookHandle, _indent
from mxops.gluon_compat.ndarray._files import save_parameters

Hooks = OrderedDict[Any, Callable[..., Any]]


def _blocks_in(value: Any) -> Iterator["Block"]:
    if isinstance(value, Block):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _blocks_in(item)


def _attach(hooks: Hooks, hook: Callable[..., Any]) -> HookHandle:
    handle = HookHandle()
    handle.attach(hooks, hook)
    return handle


class Block:
    """Subclasses define `forward`. Blocks and parameters that are assigned as attributes become its own.

    `params` is the dictionary of another block, whose parameters this one then shares.
    """

    _has_row_in_summary = True

    def __init__(self, prefix: str | None = None, params: ParameterDict | None = None) -> None:
        self._empty_prefix = prefix == ""
        self._prefix, self._params = _BlockScope.create(prefix, params, self._alias())
        self._name = self._prefix.removesuffix("_")
        self._scope = _BlockScope(self)
        self._children: OrderedDict[str, Any] = OrderedDict()
        self._reg_params: dict[str, Parameter] = {}
        self._forward_hooks: Hooks = OrderedDict()
        self._forward_pre_hooks: Hooks = OrderedDict()

    def __repr__(self) -> str:
        children = [(key, value) for key, value in vars(self).items() if isinstance(value, Block)]
        lines = "\n".join(f"  ({key}): {_indent(repr(child), 2)}" for key, child in children)
        return f"{type(self).__name__}(\n{lines}\n)"

    def __setattr__(self, name: str, value: Any) -> None:
        present = getattr(self, name, None)
        if isinstance(present, Block | Parameter) and not isinstance(value, type(present)):
            raise TypeError(
                f"the attribute '{name}' is a {type(present).__name__}, "
                f"and cannot become a {type(value).__name__}"
            )
        if isinstance(value, Block):
            self.register_child(value, name)
        elif isinstance(value, Parameter):
            if name in self._reg_params:
                raise AssertionError(
                    f"the Parameter attribute '{name}' cannot be replaced; "
                    "to share parameters, pass params= when creating the block"
                )
            self._reg_params[name] = value
        super().__setattr__(name, value)

    def _alias(self) -> str:
        """What automatic names start with."""
        return type(self).__name__.lower()

    @property
    def prefix(self) -> str:
        return self._prefix

    @property
    def name(self) -> str:
        return self._name

    @property
    def params(self) -> ParameterDict:
        """Without those of the children."""
        return self._params

    def name_scope(self) -> _BlockScope:
        """A `with` block in which to create children, so that their names start with this block's."""
        return self._scope

    def register_child(self, block: "Block", name: str | None = None) -> None:
        self._children[str(len(self._children)) if name is None else name] = block

    def apply(self, fn: Callable[["Block"], Any]) -> "Block":
        """Calls `fn` on every block of the tree, children first."""
        for child in self._children.values():
            child.apply(fn)
        fn(self)
        return self

    # Running

    def __call__(self, *args: Any) -> Any:
        if not (self._forward_pre_hooks or self._forward_hooks):
            return self.forward(*args)
        for hook in list(self._forward_pre_hooks.values()):  # a list, since a hook may detach itself
            hook(self, args)
        outputs = self.forward(*args)
        for hook in list(self._forward_hooks.values()):
            hook(self, args, outputs)
        return outputs

    def forward(self, *args: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has to define forward")

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """`hook(block, inputs)` is called before each forward pass."""
        return _attach(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """`hook(block, inputs, outputs)` is called after each forward pass."""
        return _attach(self._forward_hooks, hook)

    def register_op_hook(self, callback: Callable[..., Any], monitor_all: bool = False) -> None:
        """Once hybridized, `callback(name, operator, array)` sees each result, with the names as bytes.

        With `monitor_all`, it sees each operator's inputs too.
        """
        for child in self._children.values():
            child.register_op_hook(callback, monitor_all)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """Makes the HybridBlocks in the tree run as traced graphs."""
        for child in self._children.values():
            child.hybridize(active, **kwargs)

    def summary(self, *inputs: Any) -> None:
        """Runs the block, and prints the output shape and the parameter count of each layer."""
        print(summarize(self, inputs))

    # Parameters

    def _check_container_with_block(self) -> None:
        registered = set(map(id, self._children.values()))
        for key, value in vars(self).items():
            if key == "_children" or key.startswith("__") or isinstance(value, Block):
                continue
            if any(id(block) not in registered for block in _blocks_in(value)):
                warnings.warn(
                    f"{type(self).__name__}.{key} holds blocks that are not registered, so their parameters "
                    "are left out; use register_child(), Sequential or HybridSequential",
                    stacklevel=3,
                )

    def collect_params(self, select: str | None = None) -> ParameterDict:
        """Those of the whole tree, or those whose names start with the regular expression `select`."""
        self._check_container_with_block()
        collected = ParameterDict(self._params.prefix)
        collected.update({name: p for name, p in self.params.items() if not select or re.match(select, name)})
        for child in self._children.values():
            collected.update(child.collect_params(select=select))
        return collected

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """By their paths of attributes, such as `features.0.weight`."""
        start = f"{prefix}." if prefix else ""
        collected = {start + key: parameter for key, parameter in self._reg_params.items()}
        for key, child in self._children.items():
            collected.update(child._collect_params_with_prefix(start + key))
        return collected

    def initialize(
        self,
        init: Any = DEFAULT_INIT,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """`init` is for the parameters that have no initializer of their own."""
        self.collect_params().initialize(init, ctx, verbose, force_reinit)

    def cast(self, dtype: Any) -> None:
        for child in self._children.values():
            child.cast(dtype)
        for parameter in self.params.values():
            parameter.cast(dtype)

    # Files

    def save_parameters(self, filename: str, deduplicate: bool = False) -> None:
        """By their paths of attributes. With `deduplicate`, a shared one is written under its last only."""
        parameters = self._collect_params_with_prefix()
        if deduplicate:
            last_paths = {parameter: path for path, parameter in parameters.items()}
            parameters = {path: parameter for parameter, path in last_paths.items()}
        save_parameters(filename, {path: parameter._reduce() for path, parameter in parameters.items()})

    def load_parameters(
        self,
        filename: str,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """From a file of `save_parameters` or `save_params`. If it fails, no parameter has changed."""
        arrays, parameters = read_arrays(filename), self._collect_params_with_prefix()
        if any("." in name for name in arrays) or arrays.keys() == parameters.keys():
            extra_error = None if ignore_extra else ValueError
            source = f"file '{filename}'"
            load_arrays(parameters, arrays, source, ctx, allow_missing, extra_error, cast_dtype, dtype_source)
        else:
            self.collect_params().load_dict(
                arrays, ctx, allow_missing, ignore_extra, self.prefix, filename, cast_dtype, dtype_source
            )

    @together()
    def save(self, prefix: str) -> None:
        """Writes the names and traced graphs to `PREFIX-model.json`, and `PREFIX-model.params`."""
        self.save_parameters(f"{prefix}-model.params")
        with replacing(f"{prefix}-model.json") as file:
            file.write(json.dumps(_structure.describe(self)).encode())

    def load(self, prefix: str) -> None:
        """What `save` wrote from a model that was built in the same way."""
        pairs = _structure.match(self, json.loads(Path(f"{prefix}-model.json").read_text()))
        with _structure.children_renamed(pairs):
            self.load_parameters(f"{prefix}-model.params")
        for block, entry in pairs:
            _structure.restore(block, entry)

    def save_params(self, filename: str) -> None:
        """The older format: by the parameters' names, less this block's prefix."""
        warnings.warn("save_params is deprecated; use save_parameters, or export", stacklevel=2)
        self.collect_params().save(filename, strip_prefix=self.prefix)

    def load_params(
        self, filename: str, ctx: Contexts = None, allow_missing: bool = False, ignore_extra: bool = False
    ) -> None:
        warnings.warn("load_params is deprecated; use load_parameters", stacklevel=2)
        self.load_parameters(filename, ctx, allow_missing, ignore_extra)
