"""The table of operators, from which `nd`, `sym`, the array methods and graphs all come.

An operator is a function. Its positional parameters are the input tensors, and its keyword-only parameters
are MXNet's attributes, in MXNet's order and with MXNet's defaults. Their annotations say how to parse them.
It returns a tensor or a tuple of tensors, which may be views of the inputs.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch

from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._operators import shadows
from mxops.gluon_compat._operators.attributes import Shape, parser_for

Attributes = dict[str, Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Item = TypeVar("_Item")

# Hints for optimizers and for MXNet's own scheduler, which any operator may be given.
HINTS = frozenset(["ctx_group", "force_mirroring", "lr_mult", "mirror_stage", "profiler_scope", "wd_mult"])


@dataclass(eq=False)
class Operator:
    """Every rule below receives the parsed attributes, with the defaults filled in."""

    name: str
    function: Callable[..., Any]
    # Whether each input that defaults to None is there.
    optional: Mapping[str, Callable[[Attributes], bool]] = field(default_factory=dict)
    # For `*inputs`: the attribute in which MXNet counts them, and the names of those that it makes itself.
    count_attribute: str | None = None
    variadic_names: Callable[[Attributes], Sequence[str]] | None = None
    # The names of the results, or how many there are.
    outputs: Sequence[str] | Callable[[Attributes], Sequence[str] | int] = ("output",)
    # Inputs that are state: updated in place, and without a gradient.
    auxiliary: Sequence[str] | Callable[[Attributes], Sequence[str]] = ()
    # The shapes of weights and labels by name, from the attributes and the first input's shape.
    shapes: Callable[[Attributes, Shape], Mapping[str, Shape]] | None = None
    # The same, from all the inputs' shapes, with () for those not known yet.
    shapes_from_all: Callable[[Attributes, Sequence[Shape]], Mapping[str, Shape]] | None = None
    # Their dtypes, where these are not the first input's.
    dtypes: Callable[[Attributes, torch.dtype], Mapping[str, torch.dtype]] | None = None
    # Whether the inputs and the result all have one shape, so that any of them gives the others.
    keeps_shape: bool = False
    # Whether that holds only of the first input and the result.
    keeps_first_shape: bool = False
    # Inputs whose dtype is their own affair, and those of them that have to hold integers.
    free_inputs: Sequence[str] = ()
    integer_inputs: Sequence[str] = ()
    # Whether it is an error, in a graph, if the other inputs differ in dtype.
    needs_one_dtype: bool = False
    # Whether those inputs may differ in dtype, and the result then has the widest.
    promotes: bool = False
    # Inputs on whose values the shapes of the results depend, so that those cannot be inferred.
    shaped_by_values: Sequence[str] = ()
    # Whether the `dtype` attribute is that of the first of them, unless the graph says otherwise.
    has_weight_dtype: bool = False
    # The results' dtype, where neither the inputs' nor a `dtype` attribute gives it. A rule receives the
    # inputs' dtype, or None while that is unknown.
    result_dtypes: torch.dtype | Callable[[Attributes, Any], Sequence[torch.dtype | None]] | None = None
    # For each variable of each subgraph: the input that feeds it, and how many axes that loses.
    subgraph_inputs: Callable[[Attributes], list[list[tuple[int, int]]]] | None = None
    # Whether it may give its inputs a gradient when its results get none. See losses.py.
    is_loss: bool = False
    # Whether it only moves values, so that gradients pass through integers too. See shadows.py.
    only_moves: bool = False
    # Whether monitors see its inputs as input0, input1, and not by their names.
    numbers_inputs: bool = False
    # Whether it takes `__instances__`, a dict in which an executor lets it keep objects between calls.
    has_instances: bool = False
    # A variant for graphs, where results need not be contiguous.
    in_graphs: Callable[..., Any] | None = None
    # Whether its first result never shares memory with anything.
    has_fresh_result: bool = False
    # A variant for graphs that may overwrite its only input, which is fresh and has no other user.
    in_place: Callable[..., Any] | None = None
    # Shapes and dtypes of the results as meta tensors, if `function` cannot run on those.
    meta: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        parameters = inspect.signature(self.function).parameters.values()
        self.inputs = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
        self.variadic = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        self.takes_any_attribute = any(p.kind is p.VAR_KEYWORD for p in parameters)
        attributes = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        self.parsers = {p.name: parser_for(p.annotation) for p in attributes}
        self.defaults = {p.name: p.default for p in attributes if p.default is not p.empty}
        self.required = frozenset(self.parsers) - frozenset(self.defaults)
        self.attribute_names = list(self.parsers)
        if self.only_moves:
            indices = {at for at, name in enumerate(self.inputs) if name in self.free_inputs}
            self.function = shadows.passed_on(self.function, indices)

    def split_arguments(
        self, args: Sequence[Any], kwargs: dict[str, Any], kind: type[_Item]
    ) -> tuple[Sequence[_Item | None], dict[str, Any]]:
        """A call's inputs, with None for gaps, and its attributes as given. It uses up `kwargs`."""
        if self.variadic:
            inputs = list(args)
            if kwargs and (
                by_name := {key: kwargs.pop(key) for key in list(kwargs) if isinstance(kwargs[key], kind)}
            ):
                inputs += self._named_variadic(by_name, len(inputs), kwargs)
        else:
            count = len(self.inputs)
            inputs = list(args[:count])
            inputs += [kwargs.pop(name, None) for name in self.inputs[len(inputs) :]]
            if len(args) > count + len(self.attribute_names):
                raise TypeError(f"{self.name} got {len(args)} positional arguments, which is too many")
            for name, value in zip(self.attribute_names, args[count:], strict=False):
                if name in kwargs:
                    raise TypeError(f"{self.name} got two values for '{name}'")
                kwargs[name] = value
        for item in inputs:
            if not isinstance(item, kind) and (
                item is not None or (self.variadic and not self.variadic_names)
            ):
                # MXNet's functions assert this.
                raise AssertionError(
                    f"{self.name}: expected {kind.__name__} inputs, got {type(item).__name__}"
                )
        return inputs, kwargs

    def _named_variadic(
        self, by_name: dict[str, _Item], first: int, given: dict[str, Any]
    ) -> list[_Item | None]:
        names = list(self.input_names(self.parse(given)))[first:]
        if not names or (list(by_name) == [self.variadic] and self.variadic not in names):
            # In the order arg0, arg1, ..., arg10.
            return [by_name[key] for key in sorted(by_name, key=lambda key: (len(key), key))]
        if unknown := by_name.keys() - names:
            raise MXNetError(f"{self.name}: expected inputs among {names}, got {sorted(unknown)}")
        return list(map(by_name.get, names))

    def parse_one(self, name: str, value: Any) -> Any:
        try:
            return self.parsers[name](value)
        except (ValueError, MXNetError) as error:
            problem = f"expected {error}, got {value!r:.200}" if type(error) is ValueError else error
            raise MXNetError(f"{self.name}: bad {name}: {problem}") from None

    def parse(self, given: Mapping[str, Any]) -> Attributes:
        attributes = {}
        for name, value in given.items():
            if name in self.parsers:
                attributes[name] = self.parse_one(name, value)
            elif name in HINTS or name == self.count_attribute or name.startswith("__"):
                continue
            elif self.takes_any_attribute:
                attributes[name] = str(value)
            elif self.parsers:  # as in MXNet, an operator without attributes does not look at any
                raise MXNetError(
                    f"{self.name}: expected attributes among {self.attribute_names}, got '{name}'"
                )
        if self.required and not self.required <= attributes.keys():
            raise MXNetError(f"{self.name}: missing {', '.join(sorted(self.required - attributes.keys()))}")
        return attributes

    def input_names(self, attributes: Attributes) -> Sequence[str]:
        """Of the inputs that these attributes call for. Most operators with `*inputs` name none."""
        if self.variadic_names:
            return self.variadic_names(self.defaults | attributes)
        if not self.optional:
            return self.inputs
        attributes = self.defaults | attributes
        return [name for name in self.inputs if name not in self.optional or self.optional[name](attributes)]

    def arrange(self, inputs: Sequence[_Item], attributes: Attributes) -> Sequence[_Item | None]:
        """The function's positional arguments, from the inputs that are there."""
        if self.variadic:
            return inputs
        names = self.input_names(attributes)
        if len(inputs) != len(names):
            raise MXNetError(f"{self.name}: expected the inputs {list(names)}, got {len(inputs)}")
        if len(names) == len(self.inputs):
            return inputs
        return list(map(dict(zip(names, inputs, strict=True)).get, self.inputs))

    def output_names(self, attributes: Attributes) -> Sequence[str]:
        outputs = self.outputs(self.defaults | attributes) if callable(self.outputs) else self.outputs
        return [f"output{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs

    def auxiliary_names(self, attributes: Attributes) -> Sequence[str]:
        return self.auxiliary(self.defaults | attributes) if callable(self.auxiliary) else self.auxiliary


OPERATORS: dict[str, Operator] = {}  # by name and by every alias


def operator(name: str, *aliases: str, **rules: Any) -> Callable[[_Function], _Function]:
    """Enters a function under the name that MXNet writes in graphs. `rules` are the fields of `Operator`."""

    def enter(function: _Function) -> _Function:
        entry = Operator(name, function, **rules)
        for spelling in (name, *aliases):
            if OPERATORS.setdefault(spelling, entry) is not entry:
                raise ValueError(f"two operators are called {spelling}")
        return function

    return enter


def signed(
    inputs: Sequence[str], attributes: Mapping[str, Any], doc: str | None = None
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Makes an operator's function of `body(tensors, attributes)`, for a family that shares long signatures.

    `attributes` holds each one's default, or its type if it has none. The input "*data" is any number.
    """
    make = inspect.Parameter
    defaults = {name: value for name, value in attributes.items() if isinstance(value, int | float)}
    parameters = [
        make(name.lstrip("*"), make.VAR_POSITIONAL if name[0] == "*" else make.POSITIONAL_OR_KEYWORD)
        for name in inputs
    ]
    for name, value in attributes.items():
        kind = type(value) if name in defaults else value
        parameters.append(
            make(name, make.KEYWORD_ONLY, default=defaults.get(name, make.empty), annotation=kind)
        )

    def sign(body: Callable[..., Any]) -> Callable[..., Any]:
        def function(*tensors: torch.Tensor, **given: Any) -> Any:
            return body(list(tensors), defaults | given)

        function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        function.__doc__ = doc or body.__doc__
        return function

    return sign


# What torch and the operators raise for inputs that do not fit.
INPUT_ERRORS = (RuntimeError, IndexError, ValueError, TypeError, ZeroDivisionError, OverflowError)


def failure(where: str, error: Exception) -> Exception:
    """The error to raise for one that an operator ran into."""
    lacks_feature = isinstance(error, NotImplementedError) and "not implemented for" not in str(error)
    if lacks_feature:
        return NotImplementedError(f"{where}: {error}")
    has_two_classes = isinstance(error, MXNetError) and len(type(error).__bases__) == 2
    return (type(error) if has_two_classes else MXNetError)(f"{where}: {error}")


_PREFIXES = ("_contrib_", "_image_", "_linalg_", "_random_", "_sparse_")


def namespace(prefix: str) -> dict[str, Operator]:
    """The operators of a module such as `contrib`, by their names there. "" is `op`, "_" is `_internal`."""
    if prefix in _PREFIXES:
        return {name.removeprefix(prefix): op for name, op in OPERATORS.items() if name.startswith(prefix)}
    classic = {name: op for name, op in OPERATORS.items() if name == "_np_cumsum" or name[:3] != "_np"}
    return {name: op for name, op in classic.items() if name.startswith("_") == (prefix == "_")}
