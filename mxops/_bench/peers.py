"""Other libraries' versions of the operators. Those that are not installed are left out."""

import os
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Call = Callable[[], Any]


def onnxruntime(op_type: str, *inputs: Tensor, outputs: int = 1, **attributes: Any) -> dict[str, Call]:
    """A one-node model, with as many threads as torch has."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read at the first import
    try:
        import onnxruntime as ort
        from onnx import helper, numpy_helper
    except ImportError:
        return {}
    if inputs[0].dtype != torch.float32 or not inputs[0].is_cpu:
        return {}
    arrays = {f"x{i}": tensor.numpy() for i, tensor in enumerate(inputs)}
    results = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, list(arrays), results, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(
                name, numpy_helper.from_array(array.ravel()[:0]).data_type, array.shape
            )
            for name, array in arrays.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in results],
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its workers would otherwise keep spinning through the other contenders' turns.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    runner = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return {"onnxruntime": lambda: runner.run(None, arrays)}


def faiss(queries: Tensor, corpus: Tensor, k: int, metric: str) -> dict[str, Call]:
    """Its exact index, which is filled beforehand."""
    try:
        import faiss as library
    except ImportError:
        return {}
    if not corpus.is_cpu:
        return {}
    library.omp_set_num_threads(torch.get_num_threads())
    index = (library.IndexFlatL2 if metric == "l2" else library.IndexFlatIP)(corpus.size(1))
    index.add(corpus.numpy())
    return {"faiss": lambda: index.search(queries.numpy(), k)}


def on_arrays(library: str, function: Callable[..., Any], *inputs: Tensor) -> dict[str, Call]:
    """A numpy or scipy function. Neither has bfloat16 or a GPU."""
    if inputs[0].dtype == torch.bfloat16 or not inputs[0].is_cpu:
        return {}
    arrays = [tensor.numpy() for tensor in inputs]
    return {library: lambda: function(*arrays)}


def torch_quantize_2bit(grad: Tensor, residual: Tensor, threshold: float) -> Tensor:
    """The 2-bit code in torch operators, for a multiple of 16 values."""
    residual += grad
    up, down = residual >= threshold, residual <= -threshold
    residual.sub_(up.view(torch.int8) - down.view(torch.int8), alpha=threshold)
    codes = (up.view(torch.uint8) * 3 + down.view(torch.uint8) * 2).view(-1, 4)
    return codes[:, 0] << 6 | codes[:, 1] << 4 | codes[:, 2] << 2 | codes[:, 3]


def torch_dequantize_2bit(threshold: float) -> Callable[[Tensor], Tensor]:
    """The decoder in torch operators: a table of each byte's four values."""
    codes = torch.arange(256)[:, None] >> torch.tensor([6, 4, 2, 0]) & 3
    table = torch.tensor([0, 0, -threshold, threshold])[codes]
    return lambda packed: table.index_select(0, packed.int()).view(-1)
