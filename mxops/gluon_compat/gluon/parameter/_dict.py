"""Parameters by name: creating, sharing, saving and loading them."""

import re
from collections import OrderedDict
from collections.abc import ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import numpy as np

from mxops.gluon_compat import initializer, ndarray
from mxops.gluon_compat._core.context import Context
from mxops.gluon_compat._core.dtypes import torch_dtype
from mxops.gluon_compat.gluon.parameter._parameter import (
    DEFAULT_INIT,
    Constant,
    Contexts,
    Parameter,
    merge_shapes,
)
from mxops.gluon_compat.gluon.utils import _brief_print_list
from mxops.gluon_compat.ndarray._array import NDArray
from mxops.gluon_compat.ndarray._files import save_parameters


class _Unshared(dict[str, NDArray]):
    """Arrays that nobody else holds, so that parameters may keep them instead of copies."""


def read_arrays(filename: str) -> dict[str, NDArray]:
    arrays = ndarray.load(filename)
    if arrays and not isinstance(arrays, dict):
        raise ValueError(f"expected arrays with names in '{filename}', got a list")
    return _Unshared(arrays or {})


def load_arrays(
    parameters: Mapping[str, Parameter],
    arrays: Mapping[str, NDArray],
    source: str,
    ctx: Contexts,
    allow_missing: bool,
    extra_error: type[Exception] | None,
    cast_dtype: bool,
    dtype_source: str,
) -> None:
    """Checks everything before it changes anything. A shared parameter needs only one of its names."""
    matches = [(parameters[name], array) for name, array in arrays.items() if name in parameters]
    last = dict(matches)
    if not allow_missing and (missing := [name for name, p in parameters.items() if p not in last]):
        raise AssertionError(
            f"Parameter {_brief_print_list(missing)} is missing in {source}, which has "
            f"{_brief_print_list(arrays)}. Check the model's names, or pass allow_missing=True."
        )
    if extra_error and (extra := [name for name in arrays if name not in parameters]):
        raise extra_error(
            f"{source} has {_brief_print_list(extra)}, which is not among the parameters "
            f"{_brief_print_list(parameters)}. Check the model's names, or pass ignore_extra=True."
        )
    for parameter, array in matches:
        parameter._check_loadable(array, ctx, cast_dtype, dtype_source)
        if array.shape != last[parameter].shape:
            raise AssertionError(f"{source} has two shapes for the shared Parameter '{parameter.name}'")
    for parameter, array in matches:
        parameter._load_init(array, ctx, cast_dtype, dtype_source, keeps=isinstance(arrays, _Unshared))


def _reconcile(parameter: Parameter, key: str, wanted: Any) -> None:
    """Gives an existing parameter an attribute that it lacks, and refuses one that contradicts it."""
    present = getattr(parameter, key, None)
    if present is None:
        setattr(parameter, key, wanted)
    elif wanted is None:
        return
    elif key == "shape" and (merged := merge_shapes(present, np.atleast_1d(wanted).tolist())) is not None:
        parameter._shape = merged
    elif torch_dtype(wanted) != torch_dtype(present) if key == "dtype" else wanted != present:
        raise AssertionError(f"Parameter '{parameter.name}' exists with the {key} {present}, not {wanted}")


class ParameterDict:
    """`get` puts `prefix` before a name, and looks in `shared` before it creates a parameter."""

    def __init__(self, prefix: str = "", shared: "ParameterDict | None" = None) -> None:
        self._prefix, self._shared = prefix, shared
        self._params: OrderedDict[str, Parameter] = OrderedDict()

    def __repr__(self) -> str:
        lines = "\n".join(f"  {parameter!r}" for parameter in self.values())
        return f"{self._prefix} (\n{lines}\n)" if self._prefix else f"(\n{lines}\n)"

    def __getitem__(self, key: str) -> Parameter:
        return self._params[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._params)

    def __contains__(self, key: object) -> bool:
        return key in self._params

    def items(self) -> ItemsView[str, Parameter]:
        return self._params.items()

    def keys(self) -> KeysView[str]:
        return self._params.keys()

    def values(self) -> ValuesView[Parameter]:
        return self._params.values()

    @property
    def prefix(self) -> str:
        return self._prefix

    def _get_impl(self, name: str) -> Parameter | None:
        if name not in self._params and self._shared is not None and name in self._shared:
            self._params[name] = self._shared[name]
        return self._params.get(name)

    def get(self, name: str, **kwargs: Any) -> Parameter:
        """Finds or creates a parameter. `kwargs` are those of `Parameter`."""
        name = self._prefix + name
        if (found := self._get_impl(name)) is None:
            return self._params.setdefault(name, Parameter(name, **kwargs))
        for key, wanted in kwargs.items():
            _reconcile(found, key, wanted)
        return found

    def get_constant(self, name: str, value: Any = None) -> Parameter:
        name = self._prefix + name
        if (found := self._get_impl(name)) is None:
            if value is None:
                raise KeyError(f"there is no Constant '{name}'; give a value to create it")
            return self._params.setdefault(name, Constant(name, value))
        if value is not None:
            if not isinstance(found, Constant):
                raise AssertionError(f"'{name}' exists as a Parameter, not as a Constant")
            held = found.value.asnumpy()
            given = np.asarray(value.asnumpy() if isinstance(value, NDArray) else value, held.dtype)
            if not np.array_equal(held, given):
                raise AssertionError(f"Constant '{name}' exists with another value")
        return found

    def update(self, other: "ParameterDict | Mapping[str, Parameter]") -> None:
        entries = list(other.items())
        for name, parameter in entries:
            if self._params.get(name, parameter) is not parameter:
                raise AssertionError(f"two different Parameters are called '{name}'")
        self._params.update(entries)

    def initialize(
        self,
        init: Any = DEFAULT_INIT,
        ctx: Contexts = None,
        verbose: bool = False,
        force_reinit: bool = False,
    ) -> None:
        """`init` is for the parameters that have no initializer of their own."""
        if verbose and isinstance(init, initializer.Initializer | str):
            init = initializer.create(init).set_verbosity(verbose)
        for parameter in self.values():
            parameter.initialize(None, ctx, init, force_reinit=force_reinit)

    def zero_grad(self) -> None:
        for parameter in self.values():
            parameter.zero_grad()

    def reset_ctx(self, ctx: Contexts) -> None:
        for parameter in self.values():
            parameter.reset_ctx(ctx)

    def list_ctx(self) -> list[Context]:
        return list(dict.fromkeys(ctx for parameter in self.values() for ctx in parameter.list_ctx()))

    def setattr(self, name: str, value: Any) -> None:
        """On every parameter, as in `setattr("grad_req", "null")`."""
        for parameter in self.values():
            setattr(parameter, name, value)

    def save(self, filename: str, strip_prefix: str = "") -> None:
        if strays := [p.name for p in self.values() if not p.name.startswith(strip_prefix)]:
            raise ValueError(
                f"cannot strip the prefix '{strip_prefix}' from {_brief_print_list(strays)}; "
                "create a block's children inside its name_scope()"
            )
        save_parameters(filename, {p.name.removeprefix(strip_prefix): p._reduce() for p in self.values()})

    def load(
        self,
        filename: str,
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        """From a file of `save`, `export` or a Module. If it fails, no parameter has changed."""
        arrays = read_arrays(filename)
        self.load_dict(
            arrays, ctx, allow_missing, ignore_extra, restore_prefix, filename, cast_dtype, dtype_source
        )

    def load_dict(
        self,
        param_dict: Mapping[str, NDArray],
        ctx: Contexts = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
        restore_prefix: str = "",
        filename: str | None = None,
        cast_dtype: bool = False,
        dtype_source: str = "current",
    ) -> None:
        if strays := [name for name in self if not name.startswith(restore_prefix)]:
            raise AssertionError(f"{_brief_print_list(strays)} does not start with '{restore_prefix}'")
        arrays = {restore_prefix + re.sub("^(arg|aux):", "", name): a for name, a in param_dict.items()}
        if isinstance(param_dict, _Unshared):
            arrays = _Unshared(arrays)
        source = f"file '{filename}'" if filename else "param_dict"
        extra_error = None if ignore_extra else AssertionError
        load_arrays(self._params, arrays, source, ctx, allow_missing, extra_error, cast_dtype, dtype_source)
