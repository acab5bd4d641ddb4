"""Dtype inference. It needs no shapes, so it goes by rules: most operators keep one dtype throughout."""

from collections.abc import Mapping, Sequence

import torch

from mxops.gluon_compat._dtypes import TYPE_FLAGS, dtype_name, torch_dtype
from mxops.gluon_compat._graph.nodes import Entry, Node, in_order
from mxops.gluon_compat.base import MXNetError

_BY_FLAG = {str(flag): dtype for dtype, flag in TYPE_FLAGS.items()}

_FIXED_RESULTS = {
    "_contrib_allclose": torch.uint8,
    "_contrib_dequantize": torch.float32,
    "_contrib_getnnz": torch.int64,
    "_contrib_index_array": torch.int64,
    "_sample_unique_zipfian": torch.int64,
    "mp_lamb_update_phase1": torch.float32,
    "multi_sum_sq": torch.float32,
    "_image_to_tensor": torch.float32,
    "all_finite": torch.float32,
    "multi_all_finite": torch.float32,
    "shape_array": torch.int64,
    "size_array": torch.int64,
}
_MIXED_PRECISION = (torch.float16, torch.bfloat16, torch.float32)
_STRICT = (
    "elemwise_",
    "broadcast_",
    "FullyConnected",
    "Convolution",
    "Deconvolution",
    "Concat",
    "dot",
    "batch_dot",
)
# Inputs that hold positions or lengths, in a dtype of their own.
_FREE_INPUTS = {"condition", "index", "indices", "length", "sequence_length", "shape_like", "data_lengths"}
_FREE_INPUTS_OF = {
    "Embedding": "data",
    "_contrib_SparseEmbedding": "data",
    "broadcast_like": "rhs",
    "reshape_like": "rhs",
}


def _tied_inputs(node: Node) -> list[tuple[str, Entry]]:
    assert node.op
    if node.op.variadic and not node.op.variadic_names:
        return [("", entry) for entry in node.inputs]
    free = _FREE_INPUTS_OF.get(node.op.name)
    return [(name, entry) for name, entry in node.named_inputs() if name not in _FREE_INPUTS and name != free]


def _chosen_dtype(node: Node) -> torch.dtype | None:
    chosen = node.setting("dtype") or node.setting("out_dtype")
    return None if chosen in (None, -1) else torch_dtype(chosen)


def _result_dtypes(node: Node, common: torch.dtype | None) -> list[torch.dtype | None]:
    assert node.op
    name, count = node.op.name, len(node.output_names)
    chosen = _chosen_dtype(node)
    if name.startswith("_contrib_quantize") and common:
        limits = [torch.zeros(1), torch.ones(1)][: len(node.inputs) - 1]
        return [
            result.dtype
            for result in node.op.function(torch.ones(1, dtype=common), *limits, **node.attributes)
        ]
    if name == "_histogram":
        return [torch.int64, common]
    if name == "_sample_multinomial":
        return [chosen, common][:count]
    if name == "_np_cumsum" and common == torch.bool:
        return [chosen or torch.int64]
    if name == "amp_cast" and common not in (None, *_MIXED_PRECISION):
        return [common]
    if name == "topk":
        return {"both": [common, chosen], "indices": [chosen]}.get(str(node.setting("ret_typ")), [common])
    if (
        name.endswith("_scalar")
        and len(node.op.inputs) == 1
        and common
        and not common.is_floating_point
        and "slice" not in name
    ):
        return [node.op.function(torch.ones(0, dtype=common), **node.attributes).dtype]  # these may widen
    if name.endswith("Embedding"):
        return [common or chosen]
    if name.startswith(("_sample_", "_random_")) and "dtype" in node.op.parsers:
        chosen = chosen or (torch.int32 if name == "_random_randint" else torch.float32)
    return [_FIXED_RESULTS.get(name) or chosen or (common if node.inputs else torch.float32)] * count


def _step(known: dict[Entry, torch.dtype], node: Node) -> None:
    op = node.op
    assert op
    tied = _tied_inputs(node)
    attributes = op.defaults | node.attributes
    special = op.dtypes(attributes, torch.float16) if op.dtypes else {}
    plain = [entry for name, entry in tied if name not in special]
    common = next((known[entry] for entry in plain if entry in known), None)
    converts = _chosen_dtype(node) is not None or op.name in _FIXED_RESULTS
    if common is None and not converts:
        common = known.get((node, 0))
    if op.name.endswith("Embedding"):
        common = known.setdefault(tied[0][1], _result_dtypes(node, None)[0] or torch.float32)
    if common is not None:
        special = op.dtypes(attributes, common) if op.dtypes else {}
        for name, entry in tied:
            known.setdefault(entry, special.get(name, common))
        if op.name.startswith(_STRICT) and len({known[entry] for entry in plain}) > 1:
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
