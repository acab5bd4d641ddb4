"""Dtype inference. It needs no shapes, so it goes by rules: most operators keep one dtype throughout."""

import functools
from collections.abc import Mapping, Sequence

import torch

from mxops.gluon_compat._core.dtypes import TYPE_FLAGS, dtype_name, torch_dtype
from mxops.gluon_compat._core.errors import MXNetError
from mxops.gluon_compat._graph.nodes import Entry, Node, in_order

_BY_FLAG = {str(flag): dtype for dtype, flag in TYPE_FLAGS.items()}


def _tied_inputs(node: Node) -> list[tuple[str, Entry]]:
    assert node.op
    if node.op.variadic and not node.op.variadic_names:
        return [("", entry) for entry in node.inputs]
    return [(name, entry) for name, entry in node.named_inputs() if name not in node.op.free_inputs]


def _chosen_dtype(node: Node) -> torch.dtype | None:
    chosen = node.setting("dtype") or node.setting("out_dtype")
    return None if chosen in (None, -1) else torch_dtype(chosen)


def _result_dtypes(node: Node, common: torch.dtype | None) -> list[torch.dtype | None]:
    assert node.op
    count = len(node.output_names)
    chosen, rule = _chosen_dtype(node), node.op.result_dtypes
    if rule is not None:
        return list(rule(node.op.defaults | node.attributes, common)) if callable(rule) else [rule] * count
    return [chosen or (common if node.inputs else torch.float32)] * count


def _step(known: dict[Entry, torch.dtype], node: Node) -> None:
    op = node.op
    assert op
    tied = _tied_inputs(node)
    attributes = op.defaults | node.attributes
    special = op.dtypes(attributes, torch.float16) if op.dtypes else {}
    plain = [entry for name, entry in tied if name not in special]
    common = next((known[entry] for entry in plain if entry in known), None)
    if op.promotes and common is not None:
        common = functools.reduce(torch.promote_types, [known.get(entry, common) for entry in plain])
    converts = _chosen_dtype(node) is not None or isinstance(op.result_dtypes, torch.dtype)
    if common is None and not converts:
        common = known.get((node, 0))
    if op.has_weight_dtype:
        common = known.setdefault(tied[0][1], _result_dtypes(node, None)[0] or torch.float32)
    if common is not None:
        special = op.dtypes(attributes, common) if op.dtypes else {}
        for name, entry in tied:
            known.setdefault(entry, special.get(name, common))
        if op.needs_one_dtype and len({known[entry] for entry in plain}) > 1:
            got = " and ".join(dtype_name(known[entry]) for entry in plain)
            raise MXNetError(f"{node}: expected inputs of one dtype, got {got}")
    for entry, dtype in zip(node.results(), _result_dtypes(node, common), strict=True):
        if dtype is not None:
            known.setdefault(entry, dtype)


def infer_dtypes(heads: Sequence[Entry], given: Mapping[Node, torch.dtype]) -> dict[Entry, torch.dtype]:
    """The dtypes that follow from those of some variables, forwards and backwards."""
    nodes = in_order(heads)
    known = {(node, 0): dtype for node, dtype in given.items()}
    for node in nodes:
        if node.op is None and node.text.get("__dtype__") in _BY_FLAG:
            known.setdefault((node, 0), _BY_FLAG[node.text["__dtype__"]])
    steps = [node for node in nodes if node.op]
    while True:
        count = len(known)
        for node in (*steps, *reversed(steps)):
            _step(known, node)
        if len(known) == count:
            return known
