"""Checks the names and shapes of a module's inputs."""

import warnings
from collections.abc import Sequence
from typing import Any

from mxops.gluon_compat.io import DataDesc
from mxops.gluon_compat.symbol import Symbol


def _complain(message: str, throw: bool) -> None:
    if throw:
        raise ValueError(message)
    warnings.warn(message, stacklevel=4)


def _check_input_names(symbol: Symbol, names: Sequence[str], typename: str, throw: bool) -> None:
    arguments = symbol.list_arguments() if names else []
    if unknown := [name for name in names if name not in arguments]:
        likely = [name for name in arguments if not name.endswith(("_weight", "_bias", "_gamma", "_beta"))]
        _complain(
            f"{typename}_names has {unknown}, which the symbol lacks; its inputs include {likely}", throw
        )


def as_descriptions(shapes: Any) -> list[DataDesc]:
    return [shape if isinstance(shape, DataDesc) else DataDesc(*shape) for shape in shapes or ()]


def _parse_data_desc(
    data_names: Sequence[str], label_names: Sequence[str], data_shapes: Any, label_shapes: Any
) -> tuple[list[DataDesc], list[DataDesc] | None]:
    data, labels = as_descriptions(data_shapes), as_descriptions(label_shapes)
    for what, names, given in (("data", data_names, data), ("label", label_names, labels)):
        if sorted(names) != sorted(one.name for one in given):
            _complain(f"{what}_names is {list(names)}, but {what}_shapes is {given}", what == "data")
    return data, None if label_shapes is None else labels


def with_shapes(descriptions: Sequence[DataDesc], shapes: Sequence[Any]) -> list[DataDesc]:
    return [
        DataDesc(old.name, shape, old.dtype, old.layout)
        for old, shape in zip(descriptions, shapes, strict=False)
    ]
